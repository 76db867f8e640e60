"""The process that imports each library once, and then forks a process for each agent."""

import contextlib
import gc
import importlib
import multiprocessing
import multiprocessing.connection
import os
import platform
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from rollout_evals.smoke.checking import check
from rollout_evals.smoke.discovery import Found
from rollout_evals.smoke.findings import Finding, Progress
from rollout_evals.smoke.libraries import adapt_libraries
from rollout_evals.smoke.running import Findings, Job
from rollout_evals.smoke.world import network, variables, waiting
from rollout_evals.smoke.world.disk import protect_disk
from rollout_evals.smoke.world.seal import seal

# Libraries whose import is slow and starts no thread, with what they go on to import when used.
_SHARED = {
    "aiohttp": (),
    "anthropic": (),
    "boto3": (),
    "httpx": ("httpcore",),
    "langchain": (),
    "langchain_anthropic": (),
    "langchain_aws": (),
    "langchain_core": (),
    "langchain_openai": ("openai.resources.chat",),
    "langgraph": ("langgraph.prebuilt", "rollout_evals.agents.python.for_langgraph"),
    "openai": ("openai.resources.chat", "httpcore2"),
    "requests": (),
    "strands": ("rollout_evals.agents.python.for_strands",),
}
_GRACE_SECONDS = 5


def main() -> None:
    job = Job.model_validate_json(sys.stdin.buffer.read())
    report = os.dup(1)
    _silence(0, 1)
    platform.platform()  # HTTP clients ask, and only the first answer starts a program.
    seal()
    network.simulate(job.scratch)
    waiting.make_skippable()
    adapt_libraries()
    gc.disable()
    for name in dict.fromkeys(name for agent in job.agents for name in _libraries_of(agent)):
        with contextlib.suppress(Exception):  # The agent that needs it will say why.
            importlib.import_module(name)
    gc.freeze()  # Or each child would copy every page in collecting.
    gc.enable()
    findings = Findings(agents=_check_all(job, report))
    with os.fdopen(report, "w", encoding="utf-8") as out:
        out.write(findings.model_dump_json())
    os._exit(0)  # Tearing the libraries down takes a while, and achieves nothing.


def _silence(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)


def _libraries_of(agent: Found) -> Iterator[str]:
    for name in agent.imports():
        if (library := name.partition(".")[0]) in _SHARED:
            yield from (name, *_SHARED[library])


def _check_all(job: Job, report: int) -> list[Finding]:
    queued = deque(enumerate(job.agents))
    running: dict[int, tuple[multiprocessing.process.BaseProcess, float]] = {}
    findings: dict[int, Finding] = {}
    # More than the cores, so that an agent that hangs holds up no other.
    slots = min((os.cpu_count() or 1) + 2, 16)
    while queued or running:
        while queued and len(running) < slots:
            index, agent = queued.popleft()
            folder = job.scratch / str(index)
            folder.mkdir()
            started = multiprocessing.get_context("fork").Process(
                target=_check_one, args=(agent, folder, job.timeout, report)
            )
            started.start()
            running[index] = started, time.monotonic() + job.timeout
        soonest = min(deadline for _, deadline in running.values())
        sentinels = [child.sentinel for child, _ in running.values()]
        multiprocessing.connection.wait(sentinels, max(soonest - time.monotonic(), 0))
        for index, (child, deadline) in list(running.items()):
            if child.exitcode is not None:
                cause = f"its process ended with code {child.exitcode}"
            elif time.monotonic() >= deadline:
                cause = f"it did not finish within {job.timeout:g} s"
                child.kill()
                child.join()
            else:
                continue
            del running[index]
            findings[index] = _last_progress(job, index).cut_short(cause)
    return [findings[index] for index in sorted(findings)]


def _check_one(agent: Found, folder: Path, timeout: float, report: int) -> None:
    os.close(report)
    _silence(2)
    signal.alarm(int(timeout) + _GRACE_SECONDS)  # Should the parent be killed.
    with (folder / "progress").open("ab", buffering=0) as log:
        protect_disk(folder)
        variables.supply_missing()
        check(agent, lambda progress: log.write(f"{progress.model_dump_json()}\n".encode()))


def _last_progress(job: Job, index: int) -> Progress:
    log = job.scratch / str(index) / "progress"
    whole_lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
    if whole_lines:
        return Progress.model_validate_json(whole_lines[-1])
    return Progress(finding=Finding(agent=job.agents[index].name))


if __name__ == "__main__":
    main()
