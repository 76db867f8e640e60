"""The suite that a command is given."""

from pathlib import Path

from rollout_cli.errors import InputError
from rollout_cli.output import remark
from rollout_evals.suites.loading import Suite, SuiteError, load_suite_file


def read_suite(path: Path) -> Suite:
    """Several problems get a line each, which an editor can jump to."""
    try:
        return load_suite_file(path)
    except SuiteError as error:
        if len(error.problems) == 1:
            raise InputError(str(error)) from None
        for line in str(error).splitlines():
            remark(line)
        raise InputError(f"{path} has {len(error.problems):,} problems.") from None
