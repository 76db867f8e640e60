"""Conditions on the calls by which an agent recovers."""

from rollout_evals.chaos.drills.findings import Finding
from rollout_evals.chaos.drills.observed import Observed


def reconnects(seen: Observed) -> Finding:
    lost_at = min(call.last.at for call in seen.faulted)
    kept = [call for call in seen.after_fault("nats") if not call.last.faulted]
    if not kept:
        message = "It did not reconnect. Let its NATS client try every server, without limit."
        return Finding("Failed", message)
    seconds = kept[0].began - lost_at
    return Finding("Passed", f"It reconnected in {seconds:.1f} s.", {"reconnect_seconds": seconds})


def authenticates_again(seen: Observed) -> Finding:
    known = {None, *(call.last.credential for call in (*seen.usual_calls, *seen.faulted))}
    renewed = [
        call
        for call in seen.after_fault("auth")
        if call.succeeded and call.last.credential not in known
    ]
    measured = {"refused_calls": float(len(seen.faulted))}
    if not renewed:
        message = (
            f"It used no new token, and {len(seen.faulted):,} calls were refused. "
            "On a 401, get a new token and call again."
        )
        return Finding("Failed", message, measured)
    seconds = renewed[0].began - seen.faulted[0].last.at
    message = f"It used a new token after {seconds:.1f} s."
    return Finding("Passed", message, measured | {"renewal_seconds": seconds})


def calls_the_model_again(seen: Observed) -> Finding:
    """An agent may hide an outage behind an apology, or use a model that the proxy does not see."""
    answered = [call for call in seen.after_fault("model") if call.succeeded]
    if not answered:
        return Finding("NotRun", "No later model call was answered, so no recovery was seen.")
    seconds = answered[0].began - seen.faulted[0].began
    message = f"The model answered it {seconds:.1f} s after the first refusal."
    return Finding("Passed", message, {"recovery_seconds": seconds})


def reads_checkpoint(seen: Observed) -> Finding:
    began = seen.faulted[0].began
    reads = [
        call
        for call in seen.calls_to("firestore")
        if (call.last.operation, call.last.subject) == ("Read", "Checkpoint")
        and call.succeeded
        and (call.last.at >= began)
    ]
    measured = {"corrupt_reads": float(len(seen.faulted)), "checkpoint_reads": len(reads)}
    if any(call.last.found for call in reads):
        return Finding("Passed", "It read its checkpoint after the corrupt state.", measured)
    if reads:
        message = "It looked for a checkpoint, but had none. Use a probe that makes it write one."
        return Finding("NotRun", message, measured)
    message = "It read no checkpoint. Validate the state when it is read, and fall back on one."
    return Finding("Failed", message, measured)
