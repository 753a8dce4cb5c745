"""Runs each library's stages, then plain pytest in their environment, and prints a table for docs/measurements.md."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from textwrap import dedent

from installed import install, unpack_sdist
from libraries.slices import LIBRARIES
from parity import outcomes
from projects import NOXFILE, Project, Running

HEADER = "| Library | Lines of settings | Session | Passed | Failed | Skipped | Differ |\n|---|---:|---|" + "---:|" * 4
_LIMIT_SECONDS = 3600


def run(project, command, log, cwd=".", env=None):
    """Returns the exit status, and the end of the output."""
    running = Running(command, project.root / cwd, project.env | (env or {}), "")
    try:
        status = running.process.wait(_LIMIT_SECONDS)
    finally:
        project.end_survivors()
        log.write_text(running.output, encoding="utf-8")
    return status, running.output[-1500:]


def run_plain(project, by_hand, folder):
    """Each rank writes its own JUnit file, and a test's worst outcome counts."""
    [programs] = project.root.glob(".nox/stages/envs/py_*/bin")
    folder.mkdir()
    script = 'exec python -m pytest --junitxml="$JUNIT/rank-$PMI_RANK.xml" "$@"'
    launcher = [programs / "mpirun", "-n", str(by_hand.ranks)] if by_hand.ranks else []
    env = by_hand.env | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "JUNIT": str(folder)}
    ending = run(project, [*launcher, "sh", "-c", script, "sh", *by_hand.args], folder / "log", by_hand.cwd, env)
    results = outcomes.Results()
    for rank in (outcomes.from_junit(path.read_bytes()) for path in folder.glob("*.xml")):
        for test, outcome in rank.outcomes.items():
            results.add(test, outcome, rank.messages[test])
    results.add_session(*ending)
    return results


def compare(library, root, folder, tools):
    """Yields each session's row, and what is wrong with it."""
    settings = dedent(library.settings)
    project = Project(root).write({"noxfile.py": NOXFILE, **library.files})
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    with open(root / "pyproject.toml", "a", encoding="utf-8") as pyproject:
        pyproject.write(settings)
    status, output = run(project, [tools / "nox"], folder / "nox.log")
    records = [json.loads(path.read_bytes()) for path in root.glob("stage-results/runs/*/run.json")]
    by_session = {record["session"]: record for record in records}
    if not all(by_session.get(one.session, {}).get("finished") for one in library.runs):
        sys.exit(f"a stage of {library.name} did not finish:\n{output}")
    cells = [f"{library.name} {library.version or 'checkout'}", len(settings.strip().splitlines())]
    for number, by_hand in enumerate(library.runs):
        record = by_session.pop(by_hand.session)
        plain, staged = run_plain(project, by_hand, folder / f"plain-{number}"), outcomes.from_record(record)
        staged.add_session(record["status"] != "passed", record["reason"])
        different = outcomes.differing(plain, staged)
        notes = [f"{test}: pytest {plain.outcome(test)}, stage {staged.outcome(test)}" for test in different]
        counts = [plain.count("passed"), plain.count("failed"), plain.count("skipped", "xfailed"), len(different)]
        yield [*cells, f"`{by_hand.session}`", *counts], notes if counts[0] else [f"{by_hand.session} passed no test"]
        cells = ["", ""]
    for session, record in by_session.items():  # commands, which pytest has no part in
        staged = outcomes.from_record(record)
        notes = [record["reason"]] if record["status"] != "passed" else []
        yield [*cells, f"`{session}`", staged.count("passed"), staged.count("failed"), "", ""], notes
    if status and all(record["status"] == "passed" for record in records):
        sys.exit(f"the report on {library.name} failed:\n{output}")


def main():
    parser = argparse.ArgumentParser(prog="nox -s libraries --")
    parser.add_argument("names", nargs="*", help="sdists to run; all, unless one or a checkout is named")
    parser.add_argument("--checkout", action="append", default=[], metavar="NAME=PATH", help="run from a checkout")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the libraries and logs in this new folder")
    options = parser.parse_args()
    checkouts = dict(one.partition("=")[::2] for one in options.checkout)
    sdists = options.names or ([] if checkouts else [one.name for one in LIBRARIES])
    chosen = [one for one in LIBRARIES if one.name in (sdists if one.version else checkouts)]
    if len(chosen) < len({*sdists}) + len(checkouts):
        parser.error("the sdists are heat, torchmetrics, mpi4py and mpi-pytest, and the first two may be checkouts")
    all_notes = []
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory(prefix="libraries-") as name:
        home = Path(name).resolve()
        tools = install(home / "tools", "pip")
        print(HEADER, flush=True)
        for library in chosen:
            folder = home / f"{library.name}-{library.version or 'checkout'}"
            if library.version:
                root = unpack_sdist(tools, library.name, library.version, folder)
            else:
                root = Path(shutil.copytree(checkouts[library.name], folder / "project", symlinks=True))
            for cells, notes in compare(library, root, folder, tools):
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
                all_notes += notes
    print(*all_notes, sep="\n")
    return bool(all_notes)


sys.exit(main())
