"""Places: where a stage runs, such as the host or a container.

A kind of place has two classes. Its `spec.PlaceSpec` is made from the settings and starts nothing: it validates them,
and answers `doctor`, `explain`, `replay` and the run record. `PlaceSpec.open` gives its `place.Place`, which translates
paths and variables, passes in GPUs and starts supervisors. All work in a place goes through a supervisor.
What the containers of all engines share is in container_spec.py, container.py and mounts.py.
job_container.py is the same container where a CI service has started it around Nox.

`_ENGINES` maps each value of `container.engine` to a module with a function `spec_for(container)`. It is the only list
of those values, and a module is imported when a stage uses it. Other packages ask a spec or a place what it can
do, never which class it is.
"""

import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from nox_stages.settings import rules
from nox_stages.settings.container import Container
from nox_stages.settings.model import Stage
from nox_stages.util.errors import did_you_mean

if TYPE_CHECKING:
    from nox_stages.places.spec import JobAdditions, PlaceSpec

# With no `container.engine`, the first line's module chooses one.
_ENGINES = {
    "docker": "oci",
    "podman": "oci",
    "apptainer": "apptainer",
    "singularity": "apptainer",
}
ENGINE_NAMES = tuple(_ENGINES)


def spec_for(stage: Stage, *, on_host: bool = False, job: "JobAdditions | None" = None) -> "PlaceSpec":
    """The place that a stage's settings select. `on_host` is `--stage-host`, and `job` is given in CI."""
    if isinstance(stage.container, Container):
        if not on_host:
            return _container_spec(stage.container)
        if job and stage.ci.in_container:
            from nox_stages.places.job_container import JobContainerSpec

            return JobContainerSpec(stage, stage.container, job)
    from nox_stages.places.host import HostSpec

    return HostSpec()


def _container_spec(container: Container) -> "PlaceSpec":
    module = import_module(f"{__name__}.{_ENGINES[container.engine or ENGINE_NAMES[0]]}")
    spec: PlaceSpec = module.spec_for(container)
    return spec


def violations(root: Path, stage: Stage, written: dict[str, object]) -> Iterator[tuple[str, str]]:
    """The settings' rule for `container`: pairs of a key and what is wrong with it."""
    if stage.container is False:
        return
    container = Container() if stage.container is True else stage.container
    if container.engine and container.engine not in _ENGINES:
        names, given = ", ".join(map(json.dumps, _ENGINES)), json.dumps(container.engine)[:80]
        yield "container.engine", f"must be one of {names}, not {given}.{did_you_mean(container.engine, _ENGINES)}"
        return
    spec = _container_spec(container)
    yield from spec.violations(stage, written)
    yield from rules.missing_relative_paths(spec.named_paths(), root)


def doctor_lines() -> list[str]:
    """What `doctor` says about the container engines of this machine."""
    return [line for name in _ENGINES for line in _container_spec(Container(engine=name)).doctor_lines()]
