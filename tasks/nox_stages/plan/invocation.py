"""What a session is called with, in our own terms rather than Nox's."""

from pathlib import Path

import msgspec

from nox_stages.places.spec import JobAdditions
from nox_stages.plan.options import Options
from nox_stages.project.project import Project


class Policy(msgspec.Struct, frozen=True):
    """What Nox's flags ask of environments."""

    trust: bool = False  # -R
    rebuild: bool = False  # --reuse-venv=never
    no_venv: bool = False
    may_download: bool = True


class CiRun(msgspec.Struct, frozen=True):
    """What the CI service says of the run that this session is part of. Outside CI, nothing."""

    number: int | None = None
    commit: str | None = None
    additions: JobAdditions = JobAdditions()
    wants_every_test: bool = False  # true for all but pull requests, so that selection is checked and recorded anew


class Invocation(msgspec.Struct, frozen=True):
    project: Project
    options: Options
    policy: Policy
    invoked_from: Path
    install_only: bool = False
    ci: CiRun = CiRun()
