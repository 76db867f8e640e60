import copy
import json

import pytest

from rollout_operator.revisions import Revision, config_maps_used

TEMPLATE = {
    "metadata": {"labels": {"app": "support"}},
    "spec": {
        "containers": [
            {"name": "agent", "image": "agent:1", "resources": {"limits": {"cpu": 0.5}}}
        ],
        "volumes": [
            {"name": "prompt", "configMap": {"name": "prompt"}},
            {"name": "extra", "configMap": {"name": "extra", "optional": True}},
        ],
    },
}
CONFIG_MAPS = {
    "prompt": {"data": {"text": "Sé amable"}, "binaryData": {"logo": "AAE="}},
    "extra": None,
}
STORED = {
    "format": 1,
    "template": TEMPLATE,
    "configMaps": {
        "extra": None,
        "prompt": {"binaryData": {"logo": "AAE="}, "data": {"text": "Sé amable"}},
    },
}
PINNED_ID = "8234b151e7"

REFERENCES = {
    "volume": lambda ref: {"volumes": [{"name": "v", "configMap": ref}]},
    "projected": lambda ref: {
        "volumes": [{"name": "v", "projected": {"sources": [{"secret": {}}, {"configMap": ref}]}}]
    },
    "envFrom": lambda ref: {"containers": [{"envFrom": [{"configMapRef": ref}]}]},
    "env": lambda ref: {"containers": [{"env": [{"valueFrom": {"configMapKeyRef": ref}}]}]},
    "init": lambda ref: {"initContainers": [{"envFrom": [{"configMapRef": ref}]}]},
}


def test_the_id_is_pinned():
    """If this fails, upgrading the operator would start a rollout of every agent."""
    assert Revision.of(TEMPLATE, CONFIG_MAPS).id == PINNED_ID


def test_the_stored_form_is_pinned_and_opens_as_the_same_revision():
    assert json.loads(Revision.of(TEMPLATE, CONFIG_MAPS).to_stored()["revision.json"]) == STORED
    assert Revision.from_stored({"revision.json": json.dumps(STORED)}).id == PINNED_ID
    assert Revision.from_stored({"revision.json": "[]"}) is None


def test_what_tools_add_is_no_new_revision():
    metadata = TEMPLATE["metadata"] | {"annotations": {}, "creationTimestamp": "2026-01-01"}
    prompt = CONFIG_MAPS["prompt"] | {"metadata": {"resourceVersion": "7"}, "immutable": True}
    template = {"spec": TEMPLATE["spec"], "metadata": metadata}
    assert Revision.of(template, {"extra": None, "prompt": prompt}).id == PINNED_ID


@pytest.mark.parametrize(
    ("template", "config_maps"),
    [
        ({"metadata": {"labels": {"app": "other"}}}, {}),
        ({}, {"prompt": CONFIG_MAPS["prompt"] | {"data": {"text": "Be rude"}}}),
        ({}, {"prompt": CONFIG_MAPS["prompt"] | {"binaryData": {"logo": "AAI="}}}),
        ({}, {"extra": {}}),
    ],
)
def test_any_other_change_is_a_new_revision(template, config_maps):
    assert Revision.of(TEMPLATE | template, CONFIG_MAPS | config_maps).id != PINNED_ID


@pytest.mark.parametrize("kind", REFERENCES)
def test_every_kind_of_reference_is_found_and_pointed_at_its_copy(kind):
    template = {"spec": REFERENCES[kind]({"name": "prompt"})}
    untouched = copy.deepcopy(template)
    revision = Revision.of(template, {"prompt": {"data": {"a": "b"}}})
    assert config_maps_used(template, live=()) == {"prompt": True}
    assert revision.template_on_snapshots("support")["spec"] == REFERENCES[kind](
        {"name": f"support-{revision.id}-0"}
    )
    assert template == untouched


def test_secrets_stay_live_so_that_a_rotation_reaches_every_track():
    container = {
        "envFrom": [{"secretRef": {"name": "key"}}],
        "env": [{"valueFrom": {"secretKeyRef": {"name": "key"}}}],
    }
    volumes = [
        {"secret": {"secretName": "key"}},
        {"projected": {"sources": [{"secret": {"name": "key"}}]}},
    ]
    template = {"spec": {"containers": [container], "volumes": volumes}}
    assert config_maps_used(template, live=()) == {}
    with_namesake = Revision.of(template, {"key": {"data": {"a": "b"}}})
    assert with_namesake.template_on_snapshots("support")["spec"] == template["spec"]


@pytest.mark.parametrize("kind", REFERENCES)
def test_a_live_config_map_is_shared_as_it_is(kind):
    template = {"spec": REFERENCES[kind]({"name": "switch"})}
    assert config_maps_used(template, live=["switch"]) == {}
    assert Revision.of(template, {}).template_on_snapshots("support")["spec"] == template["spec"]


@pytest.mark.parametrize(
    ("optional", "required"), [((True, True), False), ((True, False), True), ((False, True), True)]
)
def test_a_config_map_is_optional_only_if_every_reference_says_so(optional, required):
    volumes = [{"configMap": {"name": "prompt", "optional": value}} for value in optional]
    assert config_maps_used({"spec": {"volumes": volumes}}, ()) == {"prompt": required}


def test_an_optional_config_map_that_appears_later_does_not_leak_into_the_revision():
    volumes = Revision.of(TEMPLATE, CONFIG_MAPS).template_on_snapshots("support")["spec"]["volumes"]
    assert volumes[1]["configMap"] == {"name": f"support-{PINNED_ID}-0", "optional": True}


@pytest.mark.parametrize(("value", "expected"), [("INC-7", "INC-7"), ("", None)])
def test_the_skip_analysis_value(value, expected):
    metadata = {"annotations": {"agentrollout.dev/skip-analysis": value}}
    assert Revision.of(TEMPLATE | {"metadata": metadata}, {}).skip_analysis == expected
