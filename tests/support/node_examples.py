"""The Node.js agents under examples/, installed so that the sandbox can run them."""

import dataclasses
import os
import shutil
from pathlib import Path

import yaml

from rollout_sandbox.processes import run
from rollout_sandbox.programs import NODE, locate

EXAMPLES = Path(__file__).parents[2] / "examples"


def find_node():
    """Some distributions package Node without npm."""
    node = locate(NODE)[0].resolve()
    if node.with_name("npm").exists():
        return node
    return locate(dataclasses.replace(NODE, oldest_on_path=None))[0].resolve()


class NodeExample:
    def __init__(self, name, directory):
        self._node, self._app = find_node(), directory / "app"
        shutil.copytree(EXAMPLES / name, self._app, ignore=shutil.ignore_patterns("node_modules"))
        env = os.environ | {"PATH": os.pathsep.join([str(self._node.parent), *os.get_exec_path()])}
        command = [self._node.with_name("npm"), "ci", "--ignore-scripts"]
        installed = run(command, env, 180, cwd=self._app)
        assert installed.returncode == 0, installed.stderr

    def spec(self):
        return yaml.safe_load((self._app / "rollout.yaml").read_text())["spec"]

    def template(self, **changes):
        """The example's own, with these variables, and a folder in place of its image."""
        template = self.spec()["template"]
        [agent] = template["spec"]["containers"]
        variables = {entry["name"]: entry["value"] for entry in agent["env"]} | changes
        agent["env"] = [{"name": name, "value": value} for name, value in variables.items()]
        agent["command"][0], agent["workingDir"] = str(self._node), str(self._app)
        return template
