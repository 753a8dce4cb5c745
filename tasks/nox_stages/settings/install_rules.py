"""The keys of `install` that rule each other out."""

from collections.abc import Iterator
from pathlib import Path

from nox_stages.settings.model import Stage
from nox_stages.settings.rules import Violation, missing_relative_paths


def violations(root: Path, stage: Stage, written: dict[str, object]) -> Iterator[Violation]:
    install = stage.install
    if install.torch_backend is True:
        yield "install.torch-backend", 'must name a build, such as "cpu" or "auto"'
    if install.conda is True:
        yield "install.conda", 'must name a file, such as "environment.yml"'
    if install.pixi is True:
        yield "install.pixi", 'must name an environment, such as "default"'
    if install.conda and install.pixi:
        yield "install.pixi", "cannot be used with `install.conda`. Set one of the two to false."
    if install.brings_python and install.inherit_packages:
        yield "install.inherit-packages", "cannot be used with conda or pixi, which bring their own Python. Remove it."
    if isinstance(install.conda, str):
        yield from missing_relative_paths([("install.conda", install.conda)], root)
