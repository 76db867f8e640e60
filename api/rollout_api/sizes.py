"""How large a rollout may be. etcd stores its spec, annotations and status as one object, and if
they do not fit together no verdict can be written."""

import json

MAX_SPEC_BYTES = 256 * 1024


def stored_size(document: object) -> int:
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    # The API server writes each of these as a six-byte escape.
    return len(text.encode()) + 5 * sum(map(text.count, "<>&"))


def why_too_large(spec: object) -> str | None:
    if (size := stored_size(spec)) <= MAX_SPEC_BYTES:
        return None
    return (
        f"The spec takes {size} bytes as JSON, and its limit is {MAX_SPEC_BYTES}. Move long "
        "text, such as a prompt, to a ConfigMap."
    )
