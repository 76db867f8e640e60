"""Makes the README's pictures from a real run on the sandbox. It needs Chromium on PATH."""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

from rollout_api.status import Status
from rollout_cli.cluster.api_server import Document
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.plugin.fetching import fetch_report
from rollout_cli.plugin.overview import overview
from rollout_cli.plugin.showing import read_tracks
from rollout_cli.plugin.standing import Standing
from rollout_cli.reports.shadow_page import shadow_page
from rollout_cli.reports.web import as_html
from rollout_sandbox.example import prompts
from rollout_sandbox.example.manifests import NAME, prompt, rollout
from rollout_sandbox.example.tickets import tickets
from rollout_sandbox.installation import Installation
from rollout_sandbox.traffic import Traffic

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
TICKETS_A_SECOND = 60
PATIENCE_SECONDS = 240
CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--window-size=1120,976",
)


def wait_until(
    rollouts: Rollouts, condition: Callable[[Status], object]
) -> tuple[Standing, list[Document]]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition((seen := read_tracks(rollouts, NAME))[0].status):
        if time.monotonic() > deadline:
            sys.exit(f"Gave up after {PATIENCE_SECONDS} s. {seen[0].message}")
        time.sleep(0.3)
    return seen


def is_half_decided(status: Status) -> bool:
    if not (status.weight and status.analysis and status.analysis.time_to_go):
        return False
    return sum(check.state == "Passed" for check in status.analysis.verdict.checks) >= 3


def draw_get(standing: Standing, deployments: list[Document]) -> None:
    console = Console(record=True, width=92, file=io.StringIO(), color_system="truecolor")
    console.print(overview(standing, deployments))
    svg = console.export_svg(title=f"kubectl agentrollout get {NAME}", theme=MONOKAI, unique_id="t")
    # Rich's template would fetch a font.
    svg = re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.S)
    svg = svg.replace("Fira Code,", "ui-monospace, Menlo, Consolas,")
    (IMAGES / "get.svg").write_text(svg, encoding="utf-8")


def draw_report(chromium: str, html: str, scratch: Path) -> None:
    page = scratch / "report.html"
    page.write_text(html, encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    outputs = (f"--user-data-dir={scratch / 'chromium'}", f"--screenshot={IMAGES / 'report.png'}")
    command = [chromium, *CHROMIUM_FLAGS, *as_root, *outputs, page.as_uri()]
    subprocess.run(command, check=True, capture_output=True, timeout=120)


def run_rollouts(sandbox: Installation) -> str:
    """Draws a canary, and returns a shadow's report."""
    rollouts = Rollouts.connect(sandbox.kubeconfig, None, None)
    with Traffic(sandbox.nats.url, "TASKS", NAME, tickets(), TICKETS_A_SECOND) as traffic:
        sandbox.apply(prompt(prompts.FIRST), rollout())
        wait_until(rollouts, lambda status: status.phase == "Healthy")
        traffic.start()
        sandbox.apply(prompt(prompts.BETTER))
        draw_get(*wait_until(rollouts, is_half_decided))

        always_shadowed = rollout()
        del always_shadowed["spec"]["shadow"]["when"]
        sandbox.apply(always_shadowed, prompt(prompts.WORSE))
        wait_until(rollouts, lambda s: s.comparison and s.comparison.verdict.decision != "Open")
        return as_html(shadow_page(fetch_report(rollouts, NAME)))


def main() -> None:
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        sys.exit("Put chromium or google-chrome on PATH.")
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        with Installation(Path(scratch, "sandbox")) as sandbox:
            html = run_rollouts(sandbox)
        draw_report(chromium, html, Path(scratch))
    print(f"Wrote get.svg and report.png in {IMAGES}")


if __name__ == "__main__":
    main()
