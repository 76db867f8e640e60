"""The pod template's schema, which lets the API server refuse a typo in it.

It comes from the Kubernetes client's models, not from a server's OpenAPI: the client knows the
fields of the newest release, and a schema without them would refuse a valid template.
"""

from kubernetes.client.models.v1_pod_template_spec import V1PodTemplateSpec

from rollout_api.model import RULES, rule
from rollout_api.structural import ANY_VALUE, Schema, json_schema, to_structural

# Untyped, because `cpu: 0.5` is valid and is neither an integer nor a string.
_QUANTITY = {
    ANY_VALUE: True,
    "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
}
_QUANTITIES = {"type": "object", "additionalProperties": _QUANTITY, "nullable": True}

# The client types quantities as plain strings, and knows nothing of a Deployment's own demands.
_CORRECTED_FIELDS: dict[str, Schema] = {
    "V1Container": {"image": {"type": "string", "minLength": 1}},
    "V1EmptyDirVolumeSource": {"sizeLimit": _QUANTITY},
    "V1PodSpec": {"overhead": _QUANTITIES, "restartPolicy": {"type": "string", "enum": ["Always"]}},
    "V1ResourceFieldSelector": {"divisor": _QUANTITY},
    "V1ResourceRequirements": {"limits": _QUANTITIES, "requests": _QUANTITIES},
    "V1VolumeResourceRequirements": {"limits": _QUANTITIES, "requests": _QUANTITIES},
}
FORBIDDEN_IN_A_DEPLOYMENT = ("activeDeadlineSeconds", "ephemeralContainers")

_OUR_VARIABLES = "AGENTROLLOUT_"
_BOUNDS = {"string": {"maxLength": 32_768}, "array": {"maxItems": 256}}


def pod_template_schema() -> Schema:
    template = json_schema(V1PodTemplateSpec)
    models = template["$defs"]
    for model, fields in _CORRECTED_FIELDS.items():
        models[model]["properties"] |= fields
    pod = models["V1PodSpec"]["properties"]
    for field in FORBIDDEN_IN_A_DEPLOYMENT:
        del pod[field]
    pod["containers"]["minItems"] = 1
    models["V1Container"]["required"].append("image")
    template["properties"]["spec"] = models["V1PodSpec"]
    template["required"] = ["spec"]
    # Descriptions would make the CRD too large for client-side apply. A default would change the
    # stored template, and so its revision, when the CRD is upgraded. Optional fields stay nullable:
    # server-side apply would refuse `creationTimestamp: null`, or an empty `env:` from Helm.
    return to_structural(template, omit={"title", "description", "default", RULES})


def type_override_entries(overrides: Schema, template: Schema) -> None:
    """Give each entry of `overrides` the schema of what it replaces in the template."""
    pod = template["properties"]["spec"]["properties"]
    container = pod["containers"]["items"]["properties"]
    ours = overrides["properties"]["containers"]["items"]["properties"]
    overrides["properties"]["volumes"]["items"] = _bounded(pod["volumes"]["items"])
    resources = _bounded(container["resources"])
    ours["resources"] = resources | {"description": ours["resources"]["description"]}
    for field, name in (("env", "name"), ("envFrom", "prefix")):
        is_not_ours = rule(
            f"!has(self.{name}) || !self.{name}.startsWith('{_OUR_VARIABLES}')",
            f"variables named {_OUR_VARIABLES}* are the operator's to set",
            f".{name}",
        )
        ours[field]["items"] = _bounded(container[field]["items"]) | {RULES: [is_not_ours]}


def _bounded(node: Schema) -> Schema:
    result = _BOUNDS.get(node.get("type", ""), {}) | node
    if "properties" in node:
        result["properties"] = {name: _bounded(field) for name, field in node["properties"].items()}
    if "items" in node:
        result["items"] = _bounded(node["items"])
    if "additionalProperties" in node:
        result["additionalProperties"] = _bounded(node["additionalProperties"])
        result["maxProperties"] = 256
    return result
