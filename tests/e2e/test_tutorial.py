"""Follows docs/tutorial.md: writes its files, runs its commands, and looks for the output that it shows."""

import platform
import re
import shlex
import signal
import sys

import pytest

import machine
from projects import REPOSITORY, Project, Running, eventually

pytestmark = pytest.mark.slow

BLOCKS = re.findall(r"(?s)```(\w+)\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text(encoding="utf-8"))
PYTHON = "py{}.{}".format(*platform.python_version_tuple())


def run(project, command, shown):
    words = shlex.split(command)
    running = Running([sys.executable, "-m", *words] if words[0] == "nox" else words, project.root, project.env, "")
    if "watch" in words:
        assert eventually(lambda: shown[-1] in running.output, 240), running.output
        running.process.send_signal(signal.SIGINT)
    output = running.finish(ok=not any("failed" in line for line in shown), within=600)
    for line in shown:
        assert line.replace("py3.11", PYTHON) in output, f"{command} does not print {line!r}:\n{output}"


def test_the_tutorial_works_as_written(tmp_path):
    machine.torch(), machine.program("pip")
    project = Project(tmp_path / "start")
    for language, text in BLOCKS:
        if language != "console":
            path = project.root / re.match(r"# ([\w./]+)", text)[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as file:
                file.write(text)
            continue
        for command, *shown in map(str.splitlines, re.split(r"(?m)^\$ ", text)[1:]):
            if command.startswith("cd "):
                project = Project(project.root / command[3:])
            else:
                run(project, command, [line for line in shown if line != "..."])
    assert project.outcomes("distributed") == {"test_ranks_agree": "passed", "test_mistake": "passed"}
    assert not project.survivors()
