"""The project: where it is, and what its pyproject.toml says."""

from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from nox_stages.settings import load
from nox_stages.settings.settings import Settings
from nox_stages.util import files

RESULTS = "stage-results"


class Project(msgspec.Struct, frozen=True):
    root: Path
    pyproject: dict[str, Any]
    settings: Settings
    noxfile: Path
    nox_folder: Path

    @property
    def results(self) -> Path:
        return self.root / RESULTS

    @property
    def work_dir(self) -> Path:
        """Environments, the agent's copy and scratch files."""
        return self.nox_folder / "stages"

    @property
    def name(self) -> str:
        name = files.table(self.pyproject, "project").get("name") or self.tool("poetry").get("name")
        return canonicalize_name(str(name or ""))

    @property
    def is_package(self) -> bool:
        if self.tool("uv").get("package") is False or self.tool("poetry").get("package-mode") is False:
            return False
        if "build-system" in self.pyproject or (self.root / "setup.py").exists():
            return True
        if "project" not in self.pyproject:
            return False
        # With no build system pip tries setuptools, while uv treats its own projects as applications.
        is_uv_application = (self.root / "uv.lock").exists() and not (
            self.tool("uv").get("package") or self.tool("setuptools")
        )
        return not is_uv_application or (self.root / "src").is_dir()

    @property
    def states_dependencies(self) -> bool:
        """Whether the dependencies can be read from [project], without a build."""
        metadata = files.table(self.pyproject, "project")
        dynamic = files.strings(metadata.get("dynamic"))
        return bool(metadata) and not {"dependencies", "optional-dependencies"}.intersection(dynamic)

    def read_setup_py(self) -> str:
        """Empty if there is none."""
        path = self.root / "setup.py"
        return files.read_text(path, errors="replace") if path.is_file() else ""

    def at(self, folder: Path) -> "Project":
        """Another project that this one installs from a folder, such as a member of its workspace."""
        return msgspec.structs.replace(self, root=folder, pyproject=files.read_toml(folder / "pyproject.toml"))

    def tool(self, *keys: str) -> dict[str, Any]:
        return files.table(self.pyproject, "tool", *keys)


def read_project(root: Path) -> Project:
    pyproject = files.read_toml(root / "pyproject.toml")
    settings = load.load(files.table(pyproject, "tool"))
    return Project(root, pyproject, settings, root / "noxfile.py", root / ".nox")
