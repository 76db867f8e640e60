import pytest

from rollout_api.configuration import load_connections, open_connections
from rollout_api.connections import ConfigurationError

CLEAN = """\
nats:
  default:
    url: nats://user:hunter2@nats.example:4222
    namespaces: ["*"]
    subjects: ["tasks.{namespace}.>"]
  billing:
    url: tls://billing.example
    namespaces: [finance]
    subjects: [invoices.*]
firestore:
  default:
    project: agents
    namespaces: [acme]
    collections: ["organizations/{namespace}/*", "teams/*/results"]
    emulator: localhost:8080
prometheus:
  default:
    url: http://prometheus.example:9090
    namespaces: [acme]
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "connections.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_connections(path)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("\n", "  \n\n"),
        f"---\n# Zürich\n{CLEAN}".rstrip(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "nats: Field required"),
        ("- a list", "the whole file"),
        (CLEAN.replace("  billing", "\tbilling"), "line 6"),
        (CLEAN.replace("billing:", "default:"), "default is set twice"),
        (CLEAN.replace("subjects: [inv", "subject: [inv"), "nats.billing.subject: Extra"),
        (CLEAN.replace("nats://", "http://"), "nats.default.url"),
        (CLEAN.replace("4222", "4222: x"), "line 3"),
        (CLEAN.replace("[finance]", "[Finance]"), "nats.billing.namespaces.0"),
        (CLEAN.replace("invoices.*", "invoices.>.x"), "not a NATS subject"),
        (CLEAN.replace("tasks.{namespace}", "tasks-{namespace}"), "not a NATS subject"),
        (CLEAN + "    delay: 30\n", "prometheus.default.delay: Value error, must be a duration"),
        (CLEAN.replace("teams/*/results", "teams/results"), "not a collection's path"),
        (CLEAN.replace("teams/*/results", "results_{namespace}"), "not a collection's path"),
        (CLEAN.replace("teams/*/results", "/teams/results"), "not a collection's path"),
        (CLEAN.replace("localhost:8080", "http://localhost:8080"), "must be a host and a port"),
        (CLEAN.replace("project: agents", "project: a/b"), "firestore.default.project"),
        (CLEAN + "    user: reader\n", "give user and passwordFile together"),
        (CLEAN.replace("4222", "4222\n    tokenFile: t"), "tokenFile and the credentials in url"),
        (CLEAN + "    user: u\n    passwordFile: p\n    bearerTokenFile: t", "give only one of"),
        (CLEAN + "    tls: {certFile: c}", "give certFile and keyFile together"),
        (CLEAN + "    tls: {caFile: c}", "starts with https://"),
        (CLEAN + "    headers: {Authorization: hunter2}", "not an Authorization header"),
        (CLEAN + "    headers: {Tenant: '{namespce}'}", "braces only as {namespace}"),
        (CLEAN + '    headers: {Key: "hunter2\\nMore: x"}', "one line of ASCII"),
        ("# Zürich\n".encode("cp1252") + CLEAN.encode(), "invalid start byte"),
        ("#" * 2**20 + "\n", "limit of 1 MiB"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_file_names_the_cause_and_shows_no_password(load, content, cause):
    with pytest.raises(ConfigurationError, match=r"connections\.yaml") as refusal:
        load(content)
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"absent\.yaml: No such file"):
        load_connections(tmp_path / "absent.yaml")


def test_a_namespace_sees_only_its_own_connections(load):
    connections = load(CLEAN)
    assert connections.nats_for("billing", "finance").url.host == "billing.example"
    with pytest.raises(ConfigurationError, match=r"named billing \(it may use: default\)"):
        connections.nats_for("billing", "acme")
    with pytest.raises(ConfigurationError, match="it may use: none"):
        connections.prometheus_for("default", "finance")


@pytest.mark.parametrize(
    ("connection", "subject", "allowed"),
    [
        ("default", "tasks.acme.support", True),
        ("default", "tasks.acme.*.urgent", True),
        ("default", "tasks.acme.>", True),
        ("default", "tasks.acme", False),
        ("default", "tasks.acme-eu.support", False),
        ("default", "tasks.*.support", False),
        ("default", "tasks.>", False),
        ("billing", "invoices.new", True),
        ("billing", "invoices.*", True),
        ("billing", "invoices.>", False),
        ("billing", "invoices.new.eu", False),
    ],
)
def test_a_filter_must_lie_wholly_inside_the_allowed_subjects(load, connection, subject, allowed):
    assert load(CLEAN).nats[connection].allows_subject("acme", subject) is allowed


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("organizations/acme/results", True),
        ("organizations/acme-eu/results", False),
        ("organizations/acme/teams/a/results", False),
        ("organizations", False),
        ("teams/a/results", True),
        ("teams/a/users", False),
    ],
)
def test_a_collection_must_match_an_allowed_path_segment_by_segment(load, path, allowed):
    assert load(CLEAN).firestore_for("default", "acme").allows_collection("acme", path) is allowed


def test_the_log_shows_no_password(load):
    more = """\
    headers: {X-Api-Key: hunter2}
notifications:
  chat: {namespaces: ["*"], webhookUrl: "https://chat.example/hunter2"}
"""
    described = "\n".join(load(CLEAN + more).describe())
    assert "Notification target chat" in described
    assert "nats.example:4222" in described
    assert "hunter2" not in described


def test_urls_alone_serve_every_namespace():
    connections = open_connections("nats://nats.example", "http://prometheus.example")
    assert connections.nats_for("default", "any").allows_subject("any", ">")
    assert connections.prometheus_for("default", "any").namespace_label == "namespace"


JUDGES = """\
judges:
  default: {url: "https://models.example/v1", namespaces: [acme], models: [small]}
"""


@pytest.mark.parametrize(
    ("namespace", "model", "cause"),
    [("zenith", "small", "no judge connection named default"), ("acme", "large", "it has: small")],
)
def test_a_judge_serves_only_its_namespaces_and_models(load, namespace, model, cause):
    connections = load(CLEAN + JUDGES)
    assert connections.judge_for("default", "acme", "small").url.host == "models.example"
    with pytest.raises(ConfigurationError, match=cause):
        connections.judge_for("default", namespace, model)


def test_a_judges_key_cannot_be_in_its_url(load):
    with pytest.raises(ConfigurationError, match="give apiKeyFile"):
        load(CLEAN + JUDGES.replace("//", "//user:hunter2@"))
