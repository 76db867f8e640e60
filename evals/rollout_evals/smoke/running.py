"""Running the smoke checks on agents. Their code never runs in the caller's process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from rollout_evals.smoke.discovery import Found
from rollout_evals.smoke.findings import Finding

_DUMMY_KEYS = (
    "OPENAI_API_KEY",
    "AZURE_OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "GOOGLE_API_KEY",
    "GEMINI_API_KEY",
    "MISTRAL_API_KEY",
    "GROQ_API_KEY",
    "COHERE_API_KEY",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
)
_DEFAULTS = {
    "AWS_DEFAULT_REGION": "us-east-1",
    "AZURE_OPENAI_ENDPOINT": "https://azure.smoke.test",
    "OPENAI_API_VERSION": "2024-10-21",
}
_FIXED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "OTEL_SDK_DISABLED": "true",
    "NO_PROXY": "*",
}
_DROPPED = ("AGENTROLLOUT_", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "LANGSMITH_", "LANGCHAIN_")


class SmokeError(Exception):
    """The checks could not be run, which says nothing about the agents."""


class Job(BaseModel):
    agents: list[Found]
    timeout: float
    scratch: Path


class Findings(BaseModel):
    agents: list[Finding]


def smoke(agents: Sequence[Found], timeout: float) -> list[Finding]:
    """`timeout` is for each agent. Raises `SmokeError`."""
    with tempfile.TemporaryDirectory(prefix="smoke-", ignore_cleanup_errors=True) as scratch:
        job = Job(agents=list(agents), timeout=timeout, scratch=Path(scratch).resolve())
        done = subprocess.run(
            [sys.executable, "-P", "-m", "rollout_evals.smoke.forking"],
            input=job.model_dump_json().encode(),
            env=_environment(),
            capture_output=True,
            check=False,
        )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SmokeError(said or f"the checks ended with code {done.returncode}")
    return Findings.model_validate_json(done.stdout).agents


def _environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_DROPPED) and not name.lower().endswith("_proxy")
    }
    return _DEFAULTS | kept | dict.fromkeys(_DUMMY_KEYS, "smoke") | _FIXED
