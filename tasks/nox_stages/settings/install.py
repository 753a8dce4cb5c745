"""The tables `install` and `dep-sets`."""

from typing import Literal

from msgspec.structs import replace

from nox_stages.settings.types import Seconds, Table, Text, Texts, Variables


class Sources(Table, frozen=True, kw_only=True):
    packages: Texts = ()
    constraints: Texts = ()
    find_links: Texts = ()
    index: Text | Texts = ()


class Install(Sources, frozen=True, kw_only=True):
    mode: Literal["editable", "wheel", "existing"] = "editable"
    groups: Texts | None = None
    extras: Texts | None = None
    requirements: Texts | None = None
    build_isolation: bool = True
    no_deps: bool = False
    inherit_packages: bool | None = None  # by default, only in a container
    env: Variables = {}
    timeout: Seconds = 3600
    verify: Text | None = None
    # `false` lets one stage do without what the others inherit.
    torch_backend: Text | bool = False
    conda: Text | bool = False
    pixi: Text | bool = False

    @property
    def installs(self) -> bool:
        """False where an interpreter is used as it is."""
        return self.mode != "existing"

    def without_installing(self) -> "Install":
        """What Nox's `--no-venv` makes of these settings."""
        return replace(self, mode="existing")

    @property
    def brings_python(self) -> bool:
        """Whether the environment has a Python of its own, rather than being made from one that the place has."""
        return self.installs and bool(self.conda or self.pixi)


class DepSet(Sources, frozen=True, kw_only=True):
    lock: bool = False
    resolution: Literal["highest", "lowest-direct"] = "highest"
    prerelease: bool = False
