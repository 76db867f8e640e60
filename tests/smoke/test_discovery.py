"""Which packages are agents."""

import pytest

from rollout_evals.smoke.discovery import find_agents
from smoke_agents import write_files

DEFINES = "def build_agent(): ..."


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a": DEFINES, "b": f"async {DEFINES}", "c": "x = 1"}, ["a", "b"]),
        ({"src/a": "from .agent import build_agent", "src/a/agent.py": DEFINES}, ["src/a"]),
        ({"a": "from a.agent import *", "a/agent.py": DEFINES, "b": "from os import *"}, ["a"]),
        ({"a": "from .agent import make as build_agent", "b": "build_agent = make"}, ["a", "b"]),
        ({"a": "try:\n from x import build_agent\nexcept ImportError: pass"}, ["a"]),
        ({"a": "", "a/agent.py": DEFINES}, ["a/agent.py"]),
        ({"space/a/agent.py": DEFINES}, ["space/a/agent.py"]),
        ({"a": DEFINES, "a/inner": DEFINES, "b/a": DEFINES}, ["a", "a/inner", "b/a"]),
        ({"a": "from .inner import build_agent", "a/inner": DEFINES}, ["a"]),
        ({"a": "def build_agent(:", "b/agent.py": "def build_agent(:"}, ["a", "b/agent.py"]),
        ({"a": f"\ufeff{DEFINES}\r\n".encode(), "b": DEFINES.encode("utf-16")}, ["a", "b"]),
        ({"shared.py": "def build_agent(model): ...", "main.py": "from a import build_agent"}, []),
        ({"a": f"# {DEFINES}", "b": f"class Factory:\n {DEFINES}"}, []),
        ({"env/pyvenv.cfg": "", "env/a": DEFINES, ".tox/a": DEFINES, "tests/a": DEFINES}, []),
        ({"node_modules/a": DEFINES, "build/lib/a": DEFINES, "x/build": DEFINES}, ["x/build"]),
    ],
)
def test_what_is_found(tmp_path, files, expected):
    assert [found.name for found in find_agents(write_files(tmp_path, files))] == expected


def test_the_path_may_be_the_agent_and_links_may_loop(tmp_path):
    package = write_files(tmp_path, {"a": DEFINES}) / "a"
    (package / "again").symlink_to(package)
    assert [found.name for found in find_agents(package)] == ["a"]
