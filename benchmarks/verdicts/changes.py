"""The versions that every benchmark tries. Each of REGRESSIONS is at or past a default guard."""

from benchmarks.verdicts.workloads import Change

IDENTICAL = Change()
HARMLESS = Change(errors=1.05, escalation=1.1, completion=0.98, duration=1.1, tokens=1.08)
AT_TOLERANCE = Change(
    errors=1.1, escalation=1.25, completion=0.95, duration=1.2, tokens=1.15, context=0.85
)
REGRESSIONS = {
    "outage": Change(added_errors=1),
    "errors x5": Change(errors=5),
    "duration +50%": Change(duration=1.5),
    "tokens +40%": Change(tokens=1.4),
    "escalation x2": Change(escalation=2),
    "completion -10%": Change(completion=0.9),
    "errors x2": Change(errors=2),
}
