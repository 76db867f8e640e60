"""A support agent that passes every chaos drill."""

import asyncio
import logging
import os
import signal
from dataclasses import dataclass

import aiohttp
from conversations import Conversation, Conversations
from model import Answer, Model
from orders import Orders
from pydantic import BaseModel, ValidationError
from retrying import Backoff, HopelessError

from agentrollout import Result, Task, Worker

NEARLY_FULL = 0.8
DECIDE = (
    "A customer writes: {text}\n\nTheir orders: {orders}\n\nDecide what should be done for them."
)
WRITE = "Write the reply."


class Ticket(BaseModel):
    customer: str
    text: str


@dataclass
class Agent:
    model: Model
    orders: Orders
    conversations: Conversations

    async def handle(self, task: Task) -> Result:
        try:
            return await self._answer(Ticket.model_validate_json(task.data), task.state_key)
        except (HopelessError, ValidationError) as error:
            # Raising would have the task delivered again, to no end.
            logging.warning("Task %s failed: %s", task.id, error)
            return Result(outcome="failed")

    def needs_a_person(self, answer: Answer) -> bool:
        return answer.conflict

    async def _answer(self, ticket: Ticket, key: str) -> Result:
        conversation = await self.conversations.load(key)
        orders = await self.orders.look_up_orders(ticket.customer)
        for prompt in (DECIDE.format(text=ticket.text, orders=orders), WRITE):
            asked = [*conversation.messages, {"role": "user", "content": prompt}]
            answer, context_used = await self.model.ask(asked)
            if self.needs_a_person(answer):
                return Result(outcome="escalated")
            said = {"role": "assistant", "content": answer.model_dump_json()}
            conversation = Conversation(messages=[*asked, said], summary=answer.summary)
            if context_used > NEARLY_FULL:
                conversation = Conversation.from_summary(answer.summary)
        await self.conversations.save(key, conversation)
        return Result(output={"reply": answer.text}, context_utilization=context_used)


def assemble(session: aiohttp.ClientSession) -> Agent:
    backoff = Backoff(first_pause=float(os.getenv("FIRST_PAUSE_SECONDS", "1")))
    return Agent(Model(session, backoff), Orders(session, backoff), Conversations(backoff))


async def main() -> None:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session:
        worker = Worker(assemble(session).handle, concurrency=4)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, worker.stop)
        await worker.serve()


if __name__ == "__main__":
    asyncio.run(main())
