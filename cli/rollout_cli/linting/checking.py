"""Each rollout in some files, against the best rules at hand."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from rollout_api import keys
from rollout_api.model import without_nulls
from rollout_cli.cluster.api_server import ApiError, Document
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.errors import Exit, InputError
from rollout_cli.linting.dry_run import server_problems
from rollout_cli.linting.holds import operator_problems
from rollout_cli.linting.manifests import ManifestError, objects, sources
from rollout_cli.linting.schema import schema_problems
from rollout_cli.output import answer, remark

_HOW = {
    "server": "in a dry run on the API server",
    "offline": "offline, without the CRD's rules across fields",
}


@dataclass(frozen=True)
class Result:
    file: str
    name: str | None
    checked: str | None
    problems: list[str]

    def lines(self) -> list[str]:
        where = f"{self.file}: {self.name}" if self.name else self.file
        verdict = "invalid" if self.problems else "valid"
        how = f" (checked {_HOW[self.checked]})" if self.checked else ""
        return [f"{where}: {verdict}{how}", *(f"  {problem}" for problem in self.problems)]


class _Linter:
    def __init__(self, connect: Callable[[], Rollouts] | None) -> None:
        self._connect = connect
        self._rollouts: Rollouts | None = None
        self._config_maps: dict[tuple[str, str], Document] = {}

    def read_file(self, content: bytes) -> list[Document] | ManifestError:
        """Every file is read first, because a rollout's suite may be in a later one."""
        try:
            found = objects(content)
        except ManifestError as error:
            return error
        for document in found:
            if document.get("kind") == "ConfigMap" and _has_address(document):
                self._config_maps[_namespace(document), document["metadata"]["name"]] = document
        return list(filter(_is_meant_as_ours, found))

    def check_file(self, file: str, found: list[Document] | ManifestError) -> Iterator[Result]:
        if isinstance(found, ManifestError):
            yield Result(file, None, None, [str(found)])
            return
        for rollout in found:
            metadata = rollout.get("metadata")
            name = str(metadata.get("name") or "") if isinstance(metadata, dict) else ""
            yield Result(file, name or None, *self._check(without_nulls(rollout)))

    def _check(self, rollout: Document) -> tuple[str | None, list[str]]:
        if (rollout.get("apiVersion"), rollout.get("kind")) != (keys.API_VERSION, keys.KIND):
            return None, [f"apiVersion must be {keys.API_VERSION}, and kind {keys.KIND}"]
        rollout = {field: value for field, value in rollout.items() if field != "status"}
        checked, problems = "server", self._ask_server(rollout)
        if problems is None:
            checked, problems = "offline", schema_problems(rollout)
        return checked, problems or list(operator_problems(rollout["spec"], self._beside(rollout)))

    def _beside(self, rollout: Document) -> dict[str, Document]:
        own = _namespace(rollout)
        return {name: each for (space, name), each in self._config_maps.items() if space == own}

    def _ask_server(self, rollout: Document) -> list[str] | None:
        try:
            if connect := self._connect:
                self._connect, rollouts = None, connect()
                rollouts.require_crd()
                self._rollouts = rollouts
            if self._rollouts and _has_address(rollout):
                return server_problems(self._rollouts, rollout)
        except InputError as error:
            remark(f"No dry run: {error}")
            if isinstance(error, ApiError) and error.may_pass:
                self._rollouts = None  # Do not wait out a timeout for each rollout.
        return None


def lint_files(paths: list[Path], connect: Callable[[], Rollouts] | None, form: str) -> Exit:
    linter = _Linter(connect)
    files = [(file, linter.read_file(content)) for file, content in sources(paths)]
    results = [result for file in files for result in linter.check_file(*file)]
    if not results:
        raise InputError(f"There is no {keys.KIND} in {', '.join(map(str, paths)) or 'the input'}.")
    lines = (line for result in results for line in result.lines())
    answer(form, [asdict(result) for result in results], *lines)
    return Exit.REJECTED if any(result.problems for result in results) else Exit.SUCCESS


def _is_meant_as_ours(document: Document) -> bool:
    is_our_kind = str(document.get("kind")).lower() == keys.KIND.lower()
    return is_our_kind or keys.GROUP in str(document.get("apiVersion"))


def _namespace(document: Document) -> str:
    return str(document["metadata"].get("namespace") or "")


def _has_address(rollout: Document) -> bool:
    metadata = rollout.get("metadata")
    return isinstance(metadata, dict) and all(
        isinstance(part, str) for part in (metadata.get("name"), metadata.get("namespace", ""))
    )
