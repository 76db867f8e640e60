"""The keys of a tally's `reported` and `strata`, beside the six metrics. They are stored."""

from rollout_api.metrics import RULE_VIOLATIONS

TOOLS = "tools"
CONTROL_TOOLS = "controlTools"
VALIDITY = "outputValidity"
# In the strata. Errors, less those of both sides that production did not have: no input did that.
OWN_ERRORS = "ownErrors"
# Production's errors, and the control's.
CONTROL_ERRORS = "controlErrors"


def custom_name(metric: str) -> str:
    """In a tally and in checks, where the user's `success` must not be taken for ours."""
    return metric if metric == RULE_VIOLATIONS else f"custom.{metric}"
