"""Makes sure that a package which a dependency set's index has comes from there, or that the install fails.

uv would silently prefer an entry in [tool.uv.sources] or a torch backend, and a package that is kept is never replaced.
"""

import re
from collections.abc import Callable, Collection, Mapping

from nox_stages.environments.installer import BuildTarget
from nox_stages.environments.interpreter_info import InterpreterInfo
from nox_stages.environments.uv import lock
from nox_stages.environments.uv.commands import OF_TORCH_BUILD, Commands
from nox_stages.project import declared
from nox_stages.util import files
from nox_stages.util.errors import StageError
from nox_stages_agent import system

# They would have a look-up answered from elsewhere.
OTHER_SOURCES = re.compile(r"UV_(INDEX|(EXTRA_)?INDEX_URL|DEFAULT_INDEX|FIND_LINKS|TORCH_BACKEND|CONSTRAINT|OVERRIDE)")


class SetIndex:
    def __init__(self, target: BuildTarget, steps: Commands, version_there: Callable[[str], str | None]) -> None:
        self._commands, self._version_there = steps, version_there
        self._key = f"dep-sets.{target.plan.request.variant.deps}.index"
        self._is_on_macos = system.NAME == "macos" and target.place.shares_host_programs
        self._outer_backend = _backend_of_uv(steps.uv_settings, target.env)

    def before_install(self, kept: Collection[str]) -> None:
        steps = self._commands
        sourced = lock.index_sources(steps.uv_settings)
        steps.overruled = [name for name in sourced if self._version_there(declared.name_of(name))]
        backend = steps.torch_backend or self._outer_backend
        if not (backend or "torch" in kept) or not (version := self._version_there("torch")):
            return
        build = version.partition("+")[2] or ("cpu" if self._is_on_macos else "")
        if "torch" in kept or self._outer_backend or build != backend:
            raise self._refusal("torch", version, is_kept="torch" in kept)
        steps.torch_backend = False  # the index has that very build

    def after_install(self, info: InterpreterInfo, kept: Collection[str]) -> None:
        has_backend = self._commands.torch_backend or self._outer_backend
        for name in filter(OF_TORCH_BUILD.fullmatch, info.packages):
            if (has_backend or name in kept) and (version := self._version_there(name)):
                raise self._refusal(name, version, is_kept=name in kept)

    def _refusal(self, name: str, version: str, *, is_kept: bool) -> StageError:
        found = f"`{self._key}` has {name} {version}"
        if is_kept:
            return StageError(
                f"{found}, but the {name} that comes with the environment is never replaced. "
                "Leave the variant out, or give it an environment without that package."
            )
        if self._outer_backend:
            return StageError(
                f"{found}, but uv's `torch-backend` would install a release in its place. "
                "Move that setting to `install.torch-backend`."
            )
        return StageError(
            f'{found}, but `install.torch-backend = "{self._commands.torch_backend}"` would install a release in its '
            "place. Name an index of that build, or set `install.torch-backend = false` for this dependency set, "
            "in a row of `matrix.include`."
        )


def _backend_of_uv(settings: Mapping[str, object], env: Mapping[str, str]) -> str | None:
    found = (
        env.get("UV_TORCH_BACKEND")
        or settings.get("torch-backend")
        or files.table(settings, "pip").get("torch-backend")
    )
    return str(found) if found else None
