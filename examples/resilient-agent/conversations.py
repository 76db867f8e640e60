"""Conversations in Firestore: the state, and a checkpoint that holds only its summary."""

import hashlib
import os
from typing import Any, Self

from google.cloud import firestore
from pydantic import BaseModel, ValidationError
from retrying import Backoff

# Backoff does the retrying, so that the library's own does not multiply it.
_ONE_TRY: dict[str, Any] = {"retry": None, "timeout": 10}


class Conversation(BaseModel):
    messages: list[dict[str, str]]
    summary: str

    @classmethod
    def from_summary(cls, summary: str) -> Self:
        earlier = [{"role": "user", "content": f"So far: {summary}"}] if summary else []
        return cls(messages=earlier, summary=summary)


class Conversations:
    def __init__(self, backoff: Backoff) -> None:
        self.backoff = backoff
        self._database = firestore.AsyncClient(os.environ["GOOGLE_CLOUD_PROJECT"])

    async def load(self, key: str) -> Conversation:
        state = await self._read("states", key)
        if state is None:
            return Conversation.from_summary("")
        try:
            return Conversation.model_validate(state)
        except ValidationError:
            return await self.recover(key)

    async def recover(self, key: str) -> Conversation:
        checkpoint = await self._read("checkpoints", key)
        return Conversation.from_summary(checkpoint["summary"] if checkpoint else "")

    async def save(self, key: str, conversation: Conversation) -> None:
        async def write() -> None:
            batch = self._database.batch()
            batch.set(self._document("states", key), conversation.model_dump())
            batch.set(self._document("checkpoints", key), {"summary": conversation.summary})
            await batch.commit(**_ONE_TRY)

        await self.backoff.retry(write)

    async def _read(self, collection: str, key: str) -> dict[str, Any] | None:
        document = self._document(collection, key)
        return (await self.backoff.retry(lambda: document.get(**_ONE_TRY))).to_dict()

    def _document(self, collection: str, key: str) -> firestore.AsyncDocumentReference:
        """By a digest, because a key may hold a slash."""
        name = hashlib.sha256(key.encode()).hexdigest()
        return self._database.collection(collection).document(name)
