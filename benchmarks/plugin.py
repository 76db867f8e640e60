"""How long the plugin's commands take from start to exit, beside kubectl.

Those that steer a rollout run once each, and their time includes the operator's answer. Then the
operator is stopped and rollouts are added, and those that only read run several times.
"""

import argparse
import json
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.installed import NAME, Installed, installed, manifest
from benchmarks.reporting import show
from benchmarks.timing import Timed, timed
from rollout_analyzers import shadow
from rollout_api.metrics import MetricLimits
from rollout_api.shadow import ShadowRules
from rollout_api.shadow_verdict import Irregularities
from rollout_cli.cluster.rollouts import Rollouts

STATUS = Path(__file__).resolve().parent.parent / "tests/operator/stored_status.json"
PLUGIN = "kubectl agentrollout"
READING = (
    f"{PLUGIN} --help",
    f"{PLUGIN} list",
    f"{PLUGIN} list -o json",
    f"{PLUGIN} get agent0",
    f"{PLUGIN} history agent0",
    f"{PLUGIN} report agent0",
    f"{PLUGIN} report agent0 -o html",
    "kubectl get aro",
    "kubectl get aro -o json",
)


def run(ours: Installed, command: str) -> Timed:
    return timed(command.split(), ours.sandbox.exports)


def steer(ours: Installed) -> Iterator[tuple[str, ...]]:
    path = ours.directory / "rollout.json"
    path.write_text(json.dumps(manifest()), encoding="utf-8")
    for verb, arguments in (
        ("status", NAME),
        ("lint", str(path)),
        ("plan", f"--rate 40/min -f {path}"),
        ("doctor", NAME),
        ("pause", NAME),
        ("resume", NAME),
        ("set image", f"{NAME} agent=agent:2"),
        ("abort", NAME),
        ("retry", NAME),
        ("promote", NAME),
        ("undo", NAME),
        ("restart", NAME),
    ):
        if verb in ("abort", "promote"):
            ours.wait(lambda status: status.weight)
        elif verb in ("undo", "restart"):
            ours.wait(lambda status: not status.candidate and not status.promotion)
        took = run(ours, f"{PLUGIN} {verb} {arguments}")
        yield f"`{verb}`", f"{took.seconds:.2f}", f"{took.cpu_seconds:.2f}"
    took = run(ours, f"kubectl annotate aro {NAME} timed=yes")
    yield "`kubectl annotate`", f"{took.seconds:.2f}", f"{took.cpu_seconds:.2f}"


def store(rollouts: Rollouts, name: str) -> None:
    created = rollouts.api.call("POST", rollouts.path(), manifest() | {"metadata": {"name": name}})
    status = json.loads(STATUS.read_text(encoding="utf-8"))
    rollouts.api.call("PUT", f"{rollouts.path(name)}/status", created | {"status": status})


def shadow_report() -> str:
    rules = ShadowRules()
    pairing = shadow.Pairing(rules)
    for number in range(5000):
        usual, other = (shadow.Answer("completed", tools=(f"tool{number % n}",)) for n in (24, 36))
        pairing.add(f"TASKS:{number}", usual, other, usual)
    verdict = shadow.judge(pairing.tally(), rules, MetricLimits())
    report = shadow.build_report(pairing.tally(), verdict, rules, Irregularities(), "agent0")
    return report.model_dump_json(exclude_none=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rollouts", type=int, default=300)
    options = parser.parse_args()
    with installed(tasks_a_second=5) as ours:
        show("**Steering a rollout**, in seconds:", ("Command", "Time", "CPU"), list(steer(ours)))
        ours.traffic.stop()
        ours.sandbox.operator.stop()
        report = f"--from-literal=report.json={shadow_report()}"
        ours.sandbox.kubectl("create", "configmap", "agent0-report", report)
        rollouts = Rollouts.connect(ours.sandbox.kubeconfig, None, None)
        rows = [[f"`{command.removeprefix(PLUGIN).strip()}`"] for command in READING]
        for names in (range(1), range(1, options.rollouts - 1)):
            for number in names:
                store(rollouts, f"agent{number}")
            for command, row in zip(READING, rows, strict=True):
                times = [run(ours, command).seconds for _ in range(options.runs)]
                row.append(f"{statistics.median(times):.2f}")
    header = ("Command", "2 rollouts", f"{options.rollouts:,} rollouts")
    show(f"**Reading rollouts**, in seconds, as the median of {options.runs} runs:", header, rows)


if __name__ == "__main__":
    main()
