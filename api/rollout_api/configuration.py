"""Making the connections from their file, or from the command line's URLs."""

from pathlib import Path

from pydantic import ValidationError

from rollout_api.connections import ConfigurationError, Connections
from rollout_api.yaml_reading import YamlError, YamlReader, decode

MAX_FILE_BYTES = 1024 * 1024


def load_connections(path: Path) -> Connections:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigurationError(f"{path} is larger than the limit of 1 MiB.")
        reader = YamlReader(decode(path.read_bytes()))
        node = reader.only_node()
        document = node and reader.value_of(node)
    except OSError as error:
        raise ConfigurationError(f"Cannot read {path}: {error.strerror}.") from None
    except YamlError as error:
        raise ConfigurationError(f"{path}: {error}.") from None
    return _parse(document or {}, str(path))


def open_connections(nats_url: str, prometheus_url: str | None) -> Connections:
    """For a cluster with one team: every namespace may use every subject."""
    everyone = {"namespaces": ["*"]}
    document = {
        "nats": {"default": everyone | {"url": nats_url, "subjects": [">"]}},
        "prometheus": {"default": everyone | {"url": prometheus_url}} if prometheus_url else {},
    }
    return _parse(document, "What --nats-url and --prometheus-url give")


def _parse(document: object, source: str) -> Connections:
    try:
        return Connections.model_validate(document)
    except ValidationError as error:
        problems = "".join(
            f"\n  {'.'.join(map(str, problem['loc'])) or 'the whole file'}: {problem['msg']}"
            for problem in error.errors()
        )
        raise ConfigurationError(f"{source} is not a valid configuration:{problems}") from None
