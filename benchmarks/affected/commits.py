"""Follows a project's real history, commit by commit, as its CI would."""

import subprocess
import sys

from affected.subjects import Checkout, Subject

HEADER = (
    "| Commits | Test time saved | With every test run | Missed | Other coverage | testmon: saved | testmon: missed |\n"
    "|---|" + "---:|" * 6
)


def _coverage(checkout):
    checkout.nox("-s", "coverage-report")
    return checkout.project.report()["files"]


def run(repository, source, requirements, count, folder, tools):
    root = folder / "project"
    subprocess.run(["git", "clone", "--quiet", repository, root], check=True, timeout=600)
    checkout = Checkout(Subject(source, "", source, requirements=tuple(requirements)), folder, tools, root=root)
    project = checkout.project
    commits = project.git("rev-list", "--first-parent", "--reverse", f"--max-count={count + 1}", "HEAD").split()
    total = saved = theirs = everything = missed = different = missed_by_testmon = 0
    failing = set()
    for commit in commits:
        project.git("checkout", "--quiet", "--force", commit)
        checkout.add_settings()
        reused = {name for name, test in checkout.stage("--stage-affected").items() if test.get("reused")}
        reason = next((line for line in checkout.output.splitlines() if "running every test" in line), "")
        # Without force, testmon selects nothing where `addopts` has `-m`.
        coverage, ran = _coverage(checkout), checkout.pytest("--testmon", "--testmon-forceselect")
        full = checkout.stage()
        known, failing = failing, {name for name, test in full.items() if test["outcome"] == "failed"}
        if not (seconds := sum(test["duration"] for test in full.values())):
            sys.exit(f"no test ran at {commit[:8]}. It may need a --requirement.\n{checkout.output[-2000:]}")
        if commit == commits[0]:
            continue
        share = sum(test["duration"] for name, test in full.items() if name in reused) / seconds
        total, saved = total + seconds, saved + share * seconds
        theirs += sum(test["duration"] for name, test in full.items() if name not in ran)
        everything += not reused
        missed += bool(failing & reused)
        missed_by_testmon += bool(failing - ran.keys() - known)
        different += (is_different := coverage != _coverage(checkout))
        print(f"{commit[:8]}: saved {share:.1%}{' OTHER COVERAGE' * is_different} {reason}", file=sys.stderr)
    cells = [f"{len(commits) - 1}, to {commits[-1][:8]}", f"{saved / total:.0%}", everything, missed, different]
    return f"| {' | '.join(map(str, [*cells, f'{theirs / total:.0%}', missed_by_testmon]))} |"
