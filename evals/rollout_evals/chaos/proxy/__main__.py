"""The sidecar's command. Its settings are the variables that `protocol` names."""

import asyncio
import logging
import os
import signal
import sys
from ipaddress import ip_address
from pathlib import Path

from rollout_evals.chaos.proxy.current_fault import CurrentFault
from rollout_evals.chaos.proxy.event_log import EventLog
from rollout_evals.chaos.proxy.memory import report_memory
from rollout_evals.chaos.proxy.protocol import (
    ENV_FAULT_FILE,
    ENV_HOST,
    ENV_WIRING,
    Event,
    Wiring,
    upstream_variable,
)
from rollout_evals.chaos.proxy.serving import follow_fault_file, report_omitted, serving
from rollout_evals.chaos.proxy.station import SetupError


class _Discreet(logging.Handler):
    """Libraries quote requests and addresses in their errors. So this says only where one arose,
    and only once, which also keeps the log short."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        is_ours = record.name.startswith("rollout_evals.")
        line = str(record.msg) if is_ours else f"A problem in {record.name}"
        if record.exc_info and record.exc_info[0]:
            line += f": {record.exc_info[0].__name__}"
        if line not in self._said:
            self._said.add(line)
            print(line, file=sys.stderr, flush=True)


def _print(event: Event) -> None:
    sys.stdout.write(event.model_dump_json(exclude_defaults=True) + "\n")
    sys.stdout.flush()


def _setting(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise SetupError(f"{name} is not set")


async def _run() -> None:
    try:
        wiring = Wiring.model_validate_json(_setting(ENV_WIRING))
    except ValueError:
        raise SetupError(f"{ENV_WIRING} is not a wiring that this release knows") from None
    try:
        host = str(ip_address(_setting(ENV_HOST)))
    except ValueError:
        raise SetupError(f"{ENV_HOST} is not an IP address") from None
    upstreams = {service: _setting(upstream_variable(service)) for service in wiring.ports}
    fault_file = Path(_setting(ENV_FAULT_FILE))
    log = EventLog(_print)
    fault = CurrentFault(log)
    async with serving(wiring, host, upstreams, fault, log):
        await asyncio.gather(
            follow_fault_file(fault_file, fault),
            report_omitted(log),
            report_memory(host, wiring.metrics_port, log),
        )


def main() -> None:
    # There is nothing to save, and a container's first process has no default action.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    logging.basicConfig(handlers=[_Discreet()])
    logging.captureWarnings(True)
    try:
        asyncio.run(_run())
    except SetupError as error:
        sys.exit(f"The fault proxy cannot start: {error}.")
    except Exception as error:
        number_of_error = error.errno if isinstance(error, OSError) else None
        cause = os.strerror(number_of_error) if number_of_error else type(error).__name__
        sys.exit(f"The fault proxy stopped: {cause}.")


if __name__ == "__main__":
    main()
