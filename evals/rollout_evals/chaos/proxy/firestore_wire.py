"""What the proxy reads in Firestore's messages: whether they read or write, and which documents."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from google.cloud.firestore_v1.types import document, firestore
from google.protobuf.message import Message

# Bytes that are no text, so no parser takes them.
GARBAGE = b"\xff\xfe\x00corrupted by a drill\x00\xfe\xff"

_SERVICE = "/google.firestore.v1.Firestore/"
_READS = (
    "GetDocument",
    "BatchGetDocuments",
    "ListDocuments",
    "ListCollectionIds",
    "RunQuery",
    "RunAggregationQuery",
    "PartitionQuery",
    "ExecutePipeline",
    "Listen",
)
_WRITES = ("CreateDocument", "UpdateDocument", "DeleteDocument", "Commit", "BatchWrite", "Write")
_Document = document.Document.pb()


@dataclass(frozen=True)
class Method:
    name: str
    operation: Literal["Read", "Write"]

    @staticmethod
    def at(path: str) -> "Method | None":
        """None for one that neither reads nor writes, such as the start of a transaction."""
        name = path.removeprefix(_SERVICE)
        if name in _READS:
            return Method(name, "Read")
        return Method(name, "Write") if name in _WRITES else None

    def request(self, data: bytes) -> Any:
        return getattr(firestore, f"{self.name}Request").pb().FromString(data)

    def response(self, data: bytes) -> Any:
        # The rest answer with a document, or with nothing, which reads as an empty one.
        kind = getattr(firestore, f"{self.name}Response", document.Document)
        return kind.pb().FromString(data)


def collection_of(name: str) -> str:
    return name.rpartition("/")[0].rpartition("/")[2]


def names_in(request: Any) -> list[str]:
    """Of the documents that it reads or writes, in its order."""
    if isinstance(request, firestore.CreateDocumentRequest.pb()):
        return [f"{request.parent}/{request.collection_id}/{request.document_id}"]
    return list(_texts(request, ("name", "documents", "document", "delete")))


def collections_in(message: Any) -> set[str]:
    return {*map(collection_of, names_in(message)), *_texts(message, ("collection_id",))}


def documents_in(response: Any) -> list[Any]:
    return [part for part in _parts(response) if isinstance(part, _Document)]


def corrupt(found: Any) -> None:
    """The fields stay, or it would pass for a new document, whose defaults an agent can use."""
    for name in list(found.fields) or ["corrupted"]:
        found.fields[name].bytes_value = GARBAGE


def _texts(message: Any, fields: tuple[str, ...]) -> Iterator[str]:
    for part in _parts(message):
        for field, value in part.ListFields():
            if field.name in fields and field.type == field.TYPE_STRING:
                yield from [value] if isinstance(value, str) else value


def _parts(message: Any) -> Iterator[Any]:
    """Maps are not entered: they hold the user's own fields."""
    yield message
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(part)
