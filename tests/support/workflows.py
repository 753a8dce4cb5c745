"""Checks a generated workflow with the real linters, and runs it as GitHub would."""

import json
import os
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

import yaml

import expressions
import machine
from projects import Project, Running

WORKFLOW = ".github/workflows/stages.yml"
PINNED = 'ci.requirement = "nox-stages @ git+https://git.example/nox-stages@v1"\n'
FROM_NOX = f"--from nox=={version('nox')}"
TOOLS = Path(sys.executable).parent


def read(root):
    return yaml.safe_load((root / WORKFLOW).read_text(encoding="utf-8"))


def lint(root, name=WORKFLOW):
    """GitHub's schema, zizmor and actionlint, none of which uses the network."""

    def check(*command):
        done = subprocess.run([*command, name], cwd=root, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    check(TOOLS / "check-jsonschema", "--builtin-schema", "vendor.github-workflows")
    check(TOOLS / "zizmor", "--offline", "--strict-collection")
    settings = root / ".github/actionlint.yaml"
    check(machine.program("actionlint"), *(["-config-file", settings] if settings.exists() else []))


def jobs_of(workflow):
    """Each job that the stages' entries stand for, by its own id: the entry's id, and its row of the matrix."""
    jobs = {}
    for name in workflow["jobs"]["gate"].get("needs", ()):
        rows = workflow["jobs"][name].get("strategy", {}).get("matrix", {}).get("include", [{"job": name}])
        jobs |= {row["job"]: (name, row) for row in rows}
    return jobs


def expanded(workflow, job):
    """A job's entry, with the values of its row in place."""
    name, row = jobs_of(workflow)[job]
    return expressions.with_matrix(workflow["jobs"][name], row)


def context_for(event, payload):
    """The `github` context."""
    ref = payload.get("ref", "refs/pull/1/merge" if event == "pull_request" else "refs/heads/main")
    kind = "tag" if ref.startswith("refs/tags/") else "branch"
    return {"event_name": event, "event": payload, "ref": ref, "ref_type": kind, "repository": "us/calc"}


def variables_for(context, folder):
    """What a runner tells a job of its event."""
    (folder / "event.json").write_text(json.dumps(context["event"]))
    names = {f"GITHUB_{key.upper()}": context[key] for key in ("event_name", "ref", "repository")}
    return names | {"GITHUB_EVENT_PATH": str(folder / "event.json")}


def starts(entry, github, needs=None, inputs=None):
    contexts = {"github": github, "needs": needs or {}, "inputs": inputs or {}}
    return bool(expressions.expand(entry.get("if", "${{ true }}"), contexts))


def variables_of(workflow, inputs=None):
    return {name: value or "" for name, value in expressions.expand(workflow["env"], {"inputs": inputs or {}}).items()}


class Runner:
    """Runs each job in a new clone. Only artifacts pass between jobs, and they stay from one attempt to the next.

    The `run:` steps are run as they stand. The actions are done by hand, as their documentation describes them.
    """

    def __init__(self, origin, folder, event="push", payload=None, caches=None):
        """`caches` has the saved folders by their keys, oldest first. Runs that share it share their caches."""
        self._origin, self._folder, self._caches = origin, folder, {} if caches is None else caches
        self._github = context_for(event, payload or {})
        self.workflow = read(origin.root)
        self.jobs = jobs_of(self.workflow)
        self.artifacts = folder / "artifacts"
        self.artifacts.mkdir(parents=True)
        self.attempt = 1
        self.results, self.outputs, self.clones, self._job_outputs = {}, {}, {}, {}

    def _needs(self, entry):
        def result(name):
            members = [job for job, (group, _) in self.jobs.items() if group == name] or [name]
            return min(self.results[job] for job in members)  # any failure is the entry's

        names = entry.get("needs", [])
        names = [names] if isinstance(names, str) else names
        return {name: {"result": result(name), "outputs": self._job_outputs.get(name, {})} for name in names}

    def _upload(self, clone, inputs):
        target = self.artifacts / inputs["name"]
        assert not target.exists(), "GitHub refuses a second artifact of one name"
        paths = [clone.root / path for path in inputs["path"].splitlines()]
        hidden = None if inputs.get("include-hidden-files") else shutil.ignore_patterns(".*")
        for path in filter(Path.exists, paths):
            shutil.copytree(path, target / path.relative_to(os.path.commonpath(paths)), ignore=hidden)

    def _download(self, clone, inputs):
        found = [path for path in self.artifacts.iterdir() if fnmatch(path.name, inputs["pattern"])]
        for path in found:
            shutil.copytree(path, clone.root / inputs["path"] / (path.name if len(found) > 1 else ""))

    def _shell(self, job, clone, step, env):
        folder, env = clone.root / step.get("working-directory", "."), env | step.get("env", {})
        running = Running(["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]], folder, env, "")
        passed = running.process.wait(600) == 0
        self.outputs[job] += running.finish(passed)
        return passed

    def _step(self, job, clone, step, env):
        match step.get("uses", "").partition("@")[0]:
            case "":
                return self._shell(job, clone, step, env)
            case "actions/checkout":
                depth = step["with"].get("fetch-depth", 1)
                clone.git("clone", "--quiet", *([f"--depth={depth}"] if depth else []), self._origin.root.as_uri(), ".")
            case "actions/upload-artifact":
                self._upload(clone, step["with"])
            case "actions/download-artifact":
                self._download(clone, step["with"])
            case "actions/cache/restore":
                for key in [key for key in self._caches if key.startswith(step["with"]["restore-keys"])][-1:]:
                    shutil.copytree(self._caches[key], clone.root / step["with"]["path"])
            case "actions/cache/save":
                self._caches.setdefault(step["with"]["key"], clone.root / step["with"]["path"])
            case other:
                assert other == "astral-sh/setup-uv"
        return True

    def run(self, job, **variables):
        """Returns the job's result. `variables` are the runner's own."""
        entry = expanded(self.workflow, job) if job in self.jobs else self.workflow["jobs"][job]
        run = {"run_attempt": self.attempt, "run_id": self._folder.name}
        contexts = {"github": self._github | run, "needs": self._needs(entry)}
        if not starts(entry, self._github, contexts["needs"]):
            return self.results.setdefault(job, "skipped")
        clone = self.clones[job] = Project(self._folder / f"{job}-{self.attempt}" / "checkout")
        output = clone.root.parent / "output"
        github = variables_for(self._github, clone.root.parent) | {
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_RUN_ID": "4242",
            "GITHUB_WORKSPACE": str(clone.root),
            "GITHUB_OUTPUT": str(output),
            "GITHUB_STEP_SUMMARY": str(clone.root.parent / "summary.md"),
        }
        env = clone.env | github | variables_of(self.workflow) | {"PATH": f"{TOOLS}:{clone.env['PATH']}"} | variables
        passed, self.outputs[job] = True, ""
        for step in entry["steps"]:
            if starts(step, self._github) if "if" in step else passed:  # each of our conditions holds after a failure
                passed &= self._step(job, clone, expressions.expand(step, contexts), env)
            if "id" in step and output.exists():
                values = dict(line.split("=", 1) for line in output.read_text().splitlines())
                contexts["steps"] = {step["id"]: {"outputs": values}}
        self._job_outputs[job] = expressions.expand(entry.get("outputs", {}), contexts)
        self.results[job] = "success" if passed else "failure"
        return self.results[job]
