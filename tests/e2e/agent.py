"""An agent whose behaviour its environment sets."""

import asyncio
import os
import random
import sys
import time
from pathlib import Path

from prometheus_client import Counter, Gauge, Histogram

from agentrollout import Result, Worker, contract, tool

FAULT = os.getenv("FAULT")
ERRORS = float(os.getenv("ERRORS", "0"))
REFUNDS = float(os.getenv("REFUNDS", "0.1"))
ERRORS_WHILE = os.getenv("ERRORS_WHILE")  # this file exists
SECONDS = float(os.getenv("SECONDS", "0.1"))

OUTPUT = os.getenv("OUTPUT", "ok").lower()  # so that it differs from the text in the template
TRACK = os.environ[contract.ENV_TRACK]

if MODEL := os.getenv("ASKS_MODEL_AT"):
    import aiohttp

FIRESTORE = None
if "FIRESTORE_EMULATOR_HOST" in os.environ:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import firestore

    FIRESTORE = firestore.Client("sandbox", AnonymousCredentials())
    del os.environ[contract.ENV_RESULTS_SUBJECT]

PREFIX = "canary_" if TRACK == "canary" else ""
OWN_TASKS = Counter(f"{PREFIX}jobs", "Finished", ["state"])
OWN_TOKENS = Histogram(f"{PREFIX}job_tokens", "Used", buckets=[2**n for n in range(6, 14)])
OWN_SECONDS = Histogram(f"{PREFIX}job_seconds", "Taken")
OWN_CONTEXT = Gauge(f"{PREFIX}context_ratio", "Used")


def read_prompt():
    """For every task, so that an edit which leaks into a running pod would show."""
    return Path(os.environ["PROMPT"]).read_text("utf-8") if "PROMPT" in os.environ else None


@tool
def pay(task_id):
    """The one real write, which must never happen in isolation."""
    append("payments", f"{TRACK} {task_id}")


@tool(writes=False)
def double_check():
    pass


def append(name, line):
    with (Path(os.environ["WORLD"]) / name.replace("/", "_")).open("a") as file:
        file.write(line + "\n")


def use_tools(task):
    """As a checkpointer does, it writes its state without asking whether it is isolated."""
    append(f"state-{task.state_key}", TRACK)
    if os.getenv("DOUBLE_CHECKS"):
        double_check()
    pay(task.id)


def write_own_document(task, result):
    isolated = os.getenv(contract.ENV_RESULTS_COLLECTION)
    collection = isolated or f"organizations/{os.environ[contract.ENV_NAMESPACE]}/results"
    fields = {
        "state": "done" if result.outcome == "completed" else "broken",
        "usage": {"tokens": result.input_tokens},
        "role": TRACK,
        "job": task.id,
        "at": firestore.SERVER_TIMESTAMP,
    }
    FIRESTORE.collection(collection).add(fields, timeout=10)


async def ask_model():
    question = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}
    async with aiohttp.ClientSession() as session:
        for pause in (1, 2, 4, 8, 16):
            async with session.post(f"{MODEL}/v1/messages", json=question) as answer:
                if answer.ok:
                    return
            await asyncio.sleep(pause)
    raise ConnectionError("The model refuses.")


async def handle(task):
    if MODEL:
        await ask_model()
    task.report(kind="ticket", metrics={"refunded": random.random() < REFUNDS})
    if random.random() < ERRORS or (ERRORS_WHILE and os.access(ERRORS_WHILE, os.F_OK)):
        result = Result(outcome="errored")
    else:
        await asyncio.sleep(SECONDS)
        tokens = int(os.getenv("TOKENS", "1000"))
        result = Result(
            input_tokens=tokens, context_utilization=0.3, output=read_prompt() or OUTPUT
        )
        if "WORLD" in os.environ:
            use_tools(task)
    if task.delivery == 1 and not task.moved:
        OWN_TASKS.labels(result.outcome).inc()
        OWN_TOKENS.observe(result.tokens or 0)
        OWN_SECONDS.observe(SECONDS)
        OWN_CONTEXT.set(0.3)
    if os.getenv("ANSWERS"):
        task.respond(task.data, {"Track": TRACK})
    if FIRESTORE:
        await asyncio.to_thread(write_own_document, task, result)
    return result


if FAULT == "crashes":
    sys.exit(3)
if FAULT == "never-ready":
    time.sleep(600)
if FAULT == "silent":
    del os.environ[contract.ENV_RESULTS_SUBJECT]
if FAULT == "ignores-lane":
    os.environ[contract.ENV_STREAM] = os.environ[contract.ENV_ROLLOUT].upper()
    os.environ[contract.ENV_CONSUMER] = os.environ[contract.ENV_ROLLOUT]
Worker(handle, concurrency=int(os.getenv("CONCURRENCY", "32")), retry_delay=0.05).run()
