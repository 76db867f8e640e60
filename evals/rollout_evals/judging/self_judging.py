"""A model tends to like its own answers."""

import re
from collections.abc import Iterable

# Bedrock's region and vendor before a name, and a snapshot's date, version or alias after it.
_DECORATION = re.compile(
    r"^([a-z]+\.)+|([-@:](\d{4}-\d\d-\d\d|\d{8}|latest))?(-v\d+:\d+)?$",
)


def same_model_warning(judge_model: str, agent_models: Iterable[str | None]) -> str | None:
    """`openai/gpt-4o` and `gpt-4o-2024-08-06` are one model, and `gpt-4o-mini` is another."""
    if _plain(judge_model) not in {_plain(model) for model in set(agent_models) if model}:
        return None
    return (
        f"The judge and the agent are the same model ({judge_model}), and a model tends to favour "
        "its own answers. Choose another judge.model."
    )


def _plain(model: str) -> str:
    return _DECORATION.sub("", model.strip().lower().rpartition("/")[2])
