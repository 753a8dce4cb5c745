"""Records what the project's coverage.py plugins would contribute to a report, while their environment is at hand."""

import json
from pathlib import Path

import msgspec

from nox_stages.coverage_data import scope
from nox_stages.coverage_data.config import REPORT_OPTIONS
from nox_stages.environments.context import StageContext
from nox_stages.places.supervisor import run_tool
from nox_stages.results.record import Plugins
from nox_stages.util import files
from nox_stages.util.errors import StageError
from nox_stages_agent.tools.describe_plugins import PluginRequest


def describe(context: StageContext, work: Path, tracers: dict[str, str], names: dict[str, str]) -> Plugins | None:
    """`tracers` and `names` have each measured file's plugin, if any, and its name in the run, by the place's path."""
    plan, place, environment = context.plan, context.place, context.environment
    if not names or not (modules := scope.config(plan)["run:plugins"]):
        return None
    request = PluginRequest(
        config_file=scope.settings_for(context, None).config_file,
        options=list(REPORT_OPTIONS),
        tracers={path: tracers[path] for path in names if tracers[path]},
    )
    question, answer = work / "plugins-request.json", work / "plugins.json"
    files.write_atomic(question, json.dumps(request))
    script = place.tool_path("describe_plugins.py")
    done = run_tool(
        place,
        [environment.info.executable, script, place.inside(question), place.inside(answer)],
        place.translate_variables(plan.variables) | environment.activation.variables,
        600,
        cwd=place.project.root / scope.config_folder(plan),
        prepend={"PATH": environment.scripts},
        extend=plan.extensions(place.inside),
    )
    if not done.ok:
        raise StageError(done.output.strip().rpartition("\n")[2] or f"Python {done.how}")
    found = msgspec.json.decode(answer.read_bytes(), type=Plugins)
    by_name = {names[path]: facts for path, facts in found.files.items()}
    return Plugins(modules=tuple(modules), options=found.options, files=by_name)
