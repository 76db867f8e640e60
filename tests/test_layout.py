import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_no_folder_is_a_package_that_hides_the_standard_library():
    packages = [*ROOT.glob("*/__init__.py"), *ROOT.glob("tests/*/__init__.py")]
    assert [path for path in packages if path.parent.name in sys.stdlib_module_names] == []


def test_every_package_reaches_the_images_build():
    """A wheel is built without complaint from those that are there."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    listed = (ROOT / ".dockerignore").read_text("utf-8").splitlines()
    assert [each for each in packages if f"!{Path(each).parent}" not in listed] == []
