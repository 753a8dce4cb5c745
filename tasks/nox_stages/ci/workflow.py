"""The workflow, as data. Its steps call Nox and decide nothing."""

import math
import posixpath
import shlex
from typing import Any

from nox_stages.ci import events
from nox_stages.ci.jobs import Job
from nox_stages.project.project import RESULTS, Project
from nox_stages.settings.model import Checkout, Stage, listed

Node = dict[str, Any]

# By commit, as a tag can be moved.
ACTIONS = {
    "actions/checkout": ("df4cb1c069e1874edd31b4311f1884172cec0e10", "v6.0.3"),
    "astral-sh/setup-uv": ("08807647e7069bb48b6ef5acd8ec9567f424441b", "v8.1.0"),
    "actions/cache": ("27d5ce7f107fe9357f9df03efb73ab90386fccae", "v5.0.5"),
    "actions/upload-artifact": ("043fb46d1a93c77aae656e7c1c64a875d1fc6a0a", "v7.0.1"),
    "actions/download-artifact": ("3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1"),
}
ARTIFACTS = "artifacts"  # under stage-results, in the gate's job
JOB_RESULTS = "NOX_STAGES_NEEDS"
_ALWAYS, _UNLESS_CANCELLED = "${{ always() }}", "${{ !cancelled() }}"
_SPARE_MINUTES = 15


def _without_blanks(node: Node) -> Node:
    return {key: value for key, value in node.items() if value not in (None, {}, [])}


def _action(name: str, inputs: Node, when: str | None = None) -> Node:
    return _without_blanks({"if": when, "uses": f"{name}@{ACTIONS[name][0]}", "with": _without_blanks(inputs)})


def _runs_on(runner: tuple[str, ...]) -> str | list[str]:
    return list(runner) if len(runner) > 1 else runner[0]


class Workflow:
    def __init__(self, project: Project, jobs: list[Job], requirements: list[str]) -> None:
        self._project, self._jobs = project, jobs
        self._ci = project.settings.defaults.ci
        self._uvx = shlex.join(["uvx", *(word for one in requirements for word in ("--with", one))])
        self._noxfile = "" if project.noxfile.name == "noxfile.py" else f" -f {shlex.quote(project.noxfile.name)}"

    def _path(self, *steps: str) -> str:
        return posixpath.normpath(posixpath.join(self._ci.directory, RESULTS, *steps))

    def _nox(self, name: str, command: str, env: Node | None = None, when: str | None = None) -> Node:
        run = f"{self._uvx} nox{self._noxfile}{command.removeprefix('nox')}"
        folder = None if self._ci.directory == "." else self._ci.directory
        return _without_blanks({"name": name, "if": when, "run": run, "working-directory": folder, "env": env})

    def _set_up(self, checkout: Checkout, cache_name: str) -> list[Node]:
        inputs = {
            "persist-credentials": False,
            "submodules": checkout.submodules or None,
            "fetch-depth": None if checkout.depth == 1 else checkout.depth,
            "lfs": checkout.lfs or None,
        }
        return [
            _action("actions/checkout", inputs),
            _action("astral-sh/setup-uv", {"enable-cache": True, "cache-suffix": cache_name}),
        ]

    def _job(self, job: Job) -> Node:
        stage: Stage = self._project.settings.stages[job.cell.stage]
        ci = stage.ci
        steps = self._set_up(ci.checkout, job.id)
        if ci.cache:
            key = f"downloads-{job.id}-"
            settings = posixpath.normpath(posixpath.join(self._ci.directory, "pyproject.toml")).replace("'", "''")
            steps.append(
                _action(
                    "actions/cache",
                    {
                        "path": "\n".join(ci.cache),
                        "key": f"{key}${{{{ hashFiles('{settings}') }}}}",
                        "restore-keys": key,
                    },
                )
            )
        if ci.system_packages:
            steps.append(self._nox("Install system packages", f"nox -s ci-prepare -- {job.cell.stage}"))
        steps += [
            *ci.before,
            self._nox(
                f"Run {job.cell.stage}",
                job.command,
                {name: f"${{{{ secrets.{name} }}}}" for name in ci.secrets},
            ),
            _action(
                "actions/upload-artifact",
                {
                    "name": f"run-{job.id}-attempt-${{{{ github.run_attempt }}}}",
                    "path": self._path("runs"),
                    "if-no-files-found": "error",
                },
                _ALWAYS,
            ),
            *ci.after,
        ]
        options = getattr(stage.container, "options", ())
        seconds = stage.timeout + stage.install.timeout + (stage.device_wait if stage.devices else 0)
        return _without_blanks(
            {
                "name": job.title,
                "if": events.condition(ci),
                "runs-on": _runs_on(job.runner),
                "timeout-minutes": math.ceil(seconds / 60) + _SPARE_MINUTES,
                "container": job.image
                and _without_blanks({"image": job.image, "options": " ".join(map(_for_docker, options)) or None}),
                "steps": steps,
            }
        )

    def _gate(self) -> Node:
        steps = [
            *self._set_up(self._ci.checkout, "gate"),
            _action("actions/download-artifact", {"pattern": "run-*", "path": self._path(ARTIFACTS)}),
            self._nox("Give the verdict", "nox -s ci-gate", {JOB_RESULTS: "${{ toJSON(needs) }}"}),
            self._nox(
                "Check that this workflow is up to date",
                "nox -s ci-generate -- --check",
                when=_UNLESS_CANCELLED,
            ),
            _action(
                "actions/upload-artifact",
                {"name": "report-attempt-${{ github.run_attempt }}", "path": self._path("report")},
                _UNLESS_CANCELLED,
            ),
            *self._ci.gate_after,
        ]
        # A required check that is skipped counts as passed, so this one runs whatever became of the others.
        needs = [job.id for job in self._jobs]
        return _without_blanks(
            {
                "name": "ci-gate",
                "if": _ALWAYS,
                "needs": needs,
                "runs-on": _runs_on(listed(self._ci.gate_runner)),
                "timeout-minutes": 60,
                "steps": steps,
            }
        )

    def data(self) -> Node:
        branch, stages = self._ci.branch, self._project.settings.stages
        follows_labels = any(stages[job.cell.stage].ci.skip_label for job in self._jobs)
        triggers = {
            "pull_request": {
                "types": ["opened", "synchronize", "reopened", *["labeled", "unlabeled"] * follows_labels]
            },
            "push": {"branches": [branch]},
            **(
                {"schedule": [{"cron": cron} for cron in dict.fromkeys(self._ci.schedules.values())]}
                if self._ci.schedules
                else {}
            ),
            "workflow_dispatch": {},
        }
        on_branch = f"github.ref == {events.quoted(f'refs/heads/{branch}')}"
        return {
            "name": "stages",
            "on": triggers,
            "permissions": {"contents": "read"},
            # Even a waiting run is cancelled by a newer one of its group, so the default branch's share none.
            "concurrency": {
                "group": f"${{{{ github.workflow }}}}-${{{{ {on_branch} && github.run_id || github.ref }}}}",
                "cancel-in-progress": f"${{{{ {on_branch.replace('==', '!=', 1)} }}}}",
            },
            "defaults": {"run": {"shell": "bash"}},
            "env": {"NOX_SCRIPT_MODE": "none"},  # uvx has installed what the noxfile asks for
            "jobs": {**{job.id: self._job(job) for job in self._jobs}, "gate": self._gate()},
        }


def _for_docker(option: str) -> str:
    """The runner splits `options` at spaces, and knows double quotes."""
    return '"' + option.replace('"', '\\"') + '"' if " " in option or '"' in option else option
