"""How NATS subjects with wildcards relate to each other."""

import functools
import re


def covers(pattern: str, subject: str) -> bool:
    """Whether everything that `subject` matches, `pattern` matches too."""
    allowed, wanted = pattern.split("."), subject.split(".")
    for position, token in enumerate(allowed):
        if position == len(wanted):
            return False
        if token == ">":
            return True
        if wanted[position] == ">" or token not in ("*", wanted[position]):
            return False
    return len(allowed) == len(wanted)


def overlap(first: str, second: str) -> bool:
    """Whether some subject matches both."""
    ones, others = first.split("."), second.split(".")
    for one, other in zip(ones, others, strict=False):
        if ">" in (one, other):
            return True
        if one != other and "*" not in (one, other):
            return False
    return len(ones) == len(others)


@functools.lru_cache(maxsize=4096)
def any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """For `fullmatch` on a message's subject, which is quicker than `covers`."""
    wildcards = {"*": "[^.]+", ">": ".+"}
    return re.compile(
        "|".join(
            r"\.".join(wildcards.get(token) or re.escape(token) for token in pattern.split("."))
            for pattern in patterns
        ),
        re.DOTALL,
    )
