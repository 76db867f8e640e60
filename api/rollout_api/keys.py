"""The names that agentrollout uses in Kubernetes."""

from typing import Literal

GROUP = "agentrollout.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "AgentRollout"
PLURAL = "agentrollouts"

LABEL_ROLLOUT = f"{GROUP}/rollout"
# On isolated pods in place of LABEL_ROLLOUT, which a Service may select.
LABEL_ISOLATED = f"{GROUP}/isolated"
LABEL_RELEASED = f"{GROUP}/released"
LABEL_TRACK = f"{GROUP}/track"
LABEL_REVISION = f"{GROUP}/revision"
ANNOTATION_REQUEST = f"{GROUP}/request"
ANNOTATION_SKIP_ANALYSIS = f"{GROUP}/skip-analysis"
ANNOTATION_RESTARTED_AT = f"{GROUP}/restarted-at"
ANNOTATION_RELEASED_FROM = f"{GROUP}/released-from"
ANNOTATION_FAULT = f"{GROUP}/fault"
ANNOTATION_ALLOW_CHAOS = f"{GROUP}/allow-chaos"
FINALIZER = f"{GROUP}/drain"

Track = Literal["stable", "canary", "shadow", "control", "check", "drill"]
TRACKS: tuple[Track, ...] = ("stable", "canary")
"""Those that serve production, each from a lane."""
SHADOW_TRACKS: tuple[Track, ...] = ("shadow", "control")
"""Those that get copies of real tasks."""
PROBED_TRACKS: tuple[Track, ...] = ("check", "drill")
"""Those that get made-up tasks: from the operator, or from `chaos run`."""
ISOLATED_TRACKS = (*SHADOW_TRACKS, *PROBED_TRACKS)
