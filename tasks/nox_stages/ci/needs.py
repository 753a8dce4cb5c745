"""The order of jobs: `ci.needs`, and the project's own jobs in `ci.jobs`. Both go by names, not by ids."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from nox_stages.ci.conditions import Conditions, any_of
from nox_stages.ci.pipeline import CiJob, Pipeline
from nox_stages.settings.settings import Settings
from nox_stages.util import files
from nox_stages.util.errors import StageError, did_you_mean


def of_own_job(job: dict[str, object]) -> list[str]:
    needed = job.get("needs")
    return [needed] if isinstance(needed, str) else files.strings(needed)


def _graph(settings: Settings) -> dict[str, list[str]]:
    """What each stage and own job needs. A stage may inherit a list with its own name."""
    graph = {name: of_own_job(job) for name, job in settings.defaults.ci.jobs.items()}
    for row in settings.distinct_rows():
        graph.setdefault(row.name, []).extend(name for name in row.stage.ci.needs if name != row.name)
    return graph


def check(settings: Settings, first_provider: str) -> None:
    graph, main = _graph(settings), settings.defaults.ci.provider
    for name in settings.defaults.ci.jobs.keys() & settings.stages.keys():
        raise StageError(f"`ci.jobs.{name}` has the name of a stage. Rename one.")

    def service(name: str) -> str:
        return (settings.stages[name].ci.provider if name in settings.stages else main) or first_provider

    for name, needed in graph.items():
        for other in needed:
            if other not in graph:
                raise StageError(
                    f'{name} needs "{other}", which is neither a stage nor in `ci.jobs`.{did_you_mean(other, graph)}'
                )
            if service(other) != service(name):
                raise StageError(f"{name} cannot wait for {other}, which runs on another service. Set its `ci.needs`.")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        raise StageError(f"these wait for each other: {', '.join(error.args[1][1:])}. Correct `ci.needs`.") from None


def _with_indirect(settings: Settings, names: Iterable[str]) -> list[str]:
    graph, found = _graph(settings), list(dict.fromkeys(names))
    for name in found:  # it grows
        found += [other for other in dict.fromkeys(graph[name]) if other not in found]
    return found


def before_job(pipeline: Pipeline, job: CiJob) -> list[str]:
    """All that must pass first. A job that is skipped does not show why, so those that it waited for count too."""
    return _with_indirect(pipeline.project.settings, (name for name in job.ci.needs if name != job.name))


def before_own_job(pipeline: Pipeline, name: str) -> list[str]:
    return _with_indirect(pipeline.project.settings, of_own_job(pipeline.ci.jobs[name]))


def conditions_of_own_job(pipeline: Pipeline, name: str) -> Conditions:
    """It runs whenever a job that needs it may."""
    return any_of([job.conditions for job in pipeline.jobs if name in before_job(pipeline, job)])
