"""The lock files of Poetry and PDM, and pylock.toml."""

import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.project import other_locks


@pytest.mark.parametrize(
    ("name", "entries", "lines"),
    [
        (
            "poetry.lock",
            """{ name = "NumPy", version = "2.2", markers = "python_version < '3.11'" },
            { name = "NumPy", version = "2.3", markers = "python_version >= '3.11'" },
            { name = "b", version = "1", source = { type = "git", url = "https://h/b", resolved_reference = "c0" } },
            { name = "c", version = "1", source = { type = "directory", url = "../c" } }""",
            ["b @ git+https://h/b@c0", "numpy==2.2 ; python_version < '3.11'", "numpy==2.3 ; python_version >= '3.11'"],
        ),
        (
            "pdm.lock",
            """{ name = "a", version = "1" }, { name = "a", version = "1", extras = ["x"] },
            { name = "b", version = "1" }, { name = "b", version = "2+cpu" },
            { name = "c", git = "https://h/c", revision = "c0", subdirectory = "lib" }, { name = "d", path = "./d" }""",
            ["c @ git+https://h/c@c0#subdirectory=lib", "a==1", "b>=1,<=2"],
        ),
        (
            "pylock.toml",
            '{ name = "a", version = "1" }, { name = "b", vcs = { url = "https://h/b", commit-id = "c0" } }',
            ["b @ git+https://h/b@c0", "a==1"],
        ),
    ],
)
def test_versions_and_commits(fresh, name, entries, lines):
    key = "packages" if name == "pylock.toml" else "package"
    project = load_project(fresh.write({"pyproject.toml": "", name: f"{key} = [{entries}]"}).root)
    assert other_locks.read(project, other_locks.find(project)).lines == lines
