"""What can be checked without an API server."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rollout_api.crd import build_crd
from rollout_api.structural import to_structural

ROOT = Path(__file__).parents[2]
ANNOTATION_LIMIT = 256 * 1024
KUBERNETES_OWN = re.compile(r"^\.template\.|\.overrides\..*(volumes|env|envFrom|resources)\W+\w")


@pytest.fixture
def fields():
    return build_crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]


def nodes(schema, path=""):
    yield path, schema
    for name, field in schema.get("properties", {}).items():
        yield from nodes(field, f"{path}.{name}")
    for keyword in ("items", "additionalProperties"):
        if keyword in schema:
            yield from nodes(schema[keyword], f"{path}[]")


def keywords(schema):
    return {keyword for _, node in nodes(schema) for keyword in node}


def test_every_spec_field_has_a_description(fields):
    ours = [(p, node) for p, node in nodes(fields["spec"]) if not KUBERNETES_OWN.search(p)]
    assert [p for p, node in ours if "description" not in node and not p.endswith("[]")] == []


def test_everything_outside_the_template_is_bounded(fields):
    def is_bounded(node):
        if node.get("type") == "string":
            return "maxLength" in node or "enum" in node
        if node.get("type") == "array":
            return "maxItems" in node
        return "additionalProperties" not in node or "maxProperties" in node

    del fields["spec"]["properties"]["template"]
    assert [path for path, node in nodes(fields["spec"]) if not is_bounded(node)] == []


def test_the_template_has_no_defaults_or_descriptions(fields):
    template = fields["spec"]["properties"]["template"]
    del template["description"]
    assert not keywords(template) & {"default", "description"}


def test_status_has_no_defaults_or_rules(fields):
    assert not keywords(fields["status"]) & {"default", "required", "x-kubernetes-validations"}


def test_the_crd_leaves_room_to_grow_under_client_side_apply():
    assert len(json.dumps(build_crd(), separators=(",", ":"))) < ANNOTATION_LIMIT * 4 / 5


@pytest.mark.parametrize(
    "schema", [{"oneOf": []}, {"anyOf": [{"type": "string"}, {"type": "boolean"}]}]
)
def test_a_constraint_is_never_dropped_in_silence(schema):
    with pytest.raises(ValueError, match="cannot express"):
        to_structural(schema)


def generate(root, *args):
    command = [sys.executable, root / "scripts/generate.py", *args]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_generated_files_are_current():
    result = generate(ROOT, "--check")
    assert result.returncode == 0, result.stderr


def test_check_names_the_stale_file_and_leaves_it_alone(tmp_path):
    for folder in ("scripts", "charts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    assert generate(tmp_path).returncode == 0
    (tmp_path / "docs/api.md").write_text("old")
    result = generate(tmp_path, "--check")
    assert (result.returncode, result.stderr) == (
        1,
        "Out of date: docs/api.md. Run: make generate\n",
    )
    assert (tmp_path / "docs/api.md").read_text() == "old"
