"""The uv commands that fill an environment. `explain` prints these very ones."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from nox_stages import files
from nox_stages.plan.needs import InstallPlan, declared
from nox_stages.project.project import Project
from nox_stages.settings.model import listed

PINS, INHERITED, NOT_ITSELF, DIRECT = "pins.txt", "inherited.txt", "not-itself.txt", "direct.txt"


class Step(msgspec.Struct, frozen=True):
    purpose: str
    words: list[str]  # after `uv`


class Commands:
    def __init__(
        self,
        project: Project,
        plan: InstallPlan,
        python: str,
        scratch: Callable[[str], str],
        path: Callable[[Path], str],
    ) -> None:
        """`scratch` names a file beside the environment, and `path` gives a path as uv will see it."""
        self._project = project
        self._plan = plan
        self._python = python
        self._scratch = scratch
        self._path = path

    def _located(self, name: str) -> str:
        return self._path(Path(name)) if Path(name).is_absolute() else name

    def _sources(self) -> list[str]:
        plan, settings = self._plan, self._plan.settings
        return [
            f"--python={self._python}",
            *(f"--index={index}" for index in listed(settings.index)),
            *(f"--find-links={self._located(link)}" for link in settings.find_links),
            *(f"--constraints={self._located(path)}" for path in (*settings.constraints, *plan.tests.constraints)),
            *(["--prerelease=allow"] if plan.prerelease else []),
            *([f"--excludes={self._scratch(INHERITED)}"] if settings.inherit_packages else []),
        ]

    def _install(self) -> list[str]:
        plan = self._plan
        pinned = plan.lock or plan.pins is not None or plan.resolution != "highest"
        return [
            *("pip", "install", "--compile-bytecode"),
            *self._sources(),
            *([f"--constraints={self._scratch(PINS)}"] if pinned else []),
            *(["--refresh"] if plan.refresh_daily else []),
        ]

    def _lists(self) -> list[str]:
        tests = self._plan.tests
        return [
            *(f"--group={name}" for name in tests.groups),
            *(f"--requirements={self._located(path)}" for path in tests.requirements),
        ]

    def loose_packages(self) -> list[str]:
        return [*self._plan.tests.packages, *self._plan.settings.packages]

    def pins(self) -> Step | None:
        """Writes the versions that the lock file or the lowest resolution demands."""
        plan = self._plan
        output = ["--quiet", "--no-header", "--no-annotate", f"--output-file={self._scratch(PINS)}"]
        extras = [f"--extra={name}" for name in plan.tests.extras]
        if plan.resolution != "highest":
            metadata = next(
                (name for name in ("setup.py", "pyproject.toml") if (self._project.root / name).exists()),
                None,
            )
            metadata = "pyproject.toml" if "project" in self._project.pyproject else metadata
            inputs = [
                *(
                    [metadata, *extras]
                    if metadata and (plan.installs_project or "project" in self._project.pyproject)
                    else []
                ),
                self._scratch(DIRECT),
            ]
            return Step(
                "finding the lowest versions",
                ["pip", "compile", f"--resolution={plan.resolution}", *self._sources(), *output, *inputs],
            )
        if plan.lock:
            groups = [f"--group={name}" for name in plan.tests.groups]
            return Step(
                f"reading {plan.lock}",
                [
                    "export",
                    "--frozen",
                    "--no-hashes",
                    "--no-emit-local",
                    f"--python={self._python}",
                    *groups,
                    *extras,
                    *output,
                ],
            )
        return None

    def project(self, *, again: bool) -> Step:
        """Builds the project alone. Its dependencies are there already when it is built `again`."""
        return Step("building the project", [*self._install(), *self._project_words(with_dependencies=not again)])

    def _project_words(self, *, with_dependencies: bool) -> list[str]:
        settings, extras = self._plan.settings, self._plan.tests.extras
        with_dependencies = with_dependencies and not settings.no_deps
        return [
            *([] if with_dependencies else ["--no-deps"]),
            *([] if settings.build_isolation else ["--no-build-isolation"]),
            *(["--editable"] if settings.mode == "editable" else []),
            f".[{','.join(extras)}]" if extras and with_dependencies else ".",
        ]

    def everything(self) -> list[Step]:
        plan, settings = self._plan, self._plan.settings
        # Named with no version, the tools join whatever the project pins, and fill in where it has none.
        packages = [*self.loose_packages(), *plan.tools]
        if not plan.installs_project:
            return [Step("installing the dependencies", [*self._install(), *self._lists(), "--", *packages])]
        if settings.build_isolation and not settings.no_deps:
            return [
                Step(
                    "installing the project",
                    [
                        *self._install(),
                        *self._lists(),
                        *self._project_words(with_dependencies=True),
                        "--",
                        *packages,
                    ],
                )
            ]
        if not settings.build_isolation:
            packages += files.strings(
                files.table(self._project.pyproject, "build-system").get("requires", ["setuptools"])
            )
        first = [
            *self._install(),
            f"--excludes={self._scratch(NOT_ITSELF)}",
            *self._lists(),
            "--",
            *declared(self._project, plan.tests.extras, own=not settings.no_deps),
            *packages,
        ]
        return [Step("installing the dependencies", first), self.project(again=False)]
