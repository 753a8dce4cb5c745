"""Follows a project's real history with `--stage-quick`, commit by commit."""

import shutil
import sys

from affected.subjects import ONE_PROCESS, Checkout, Subject, clone

HEADER = (
    "| Commits | Test time saved | With every test run | Missed | testmon: saved | testmon: missed |\n"
    "|---|" + "---:|" * 5
)


def _full_run(checkout):
    """It must teach the next selection nothing."""
    results, kept = checkout.project.root / "stage-results", checkout.folder / "kept"
    results.rename(kept)
    try:
        return checkout.stage(ONE_PROCESS)
    finally:
        shutil.rmtree(results)
        kept.rename(results)


def run(repository, source, requirements, ignored, count, folder, tools):
    args = tuple(f"--ignore={path}" for path in ignored)
    subject = Subject(source, "", source, requirements=tuple(requirements), pytest_args=args)
    checkout = Checkout(subject, folder, tools, root=clone(repository, folder))
    project = checkout.project
    commits = project.git("rev-list", "--first-parent", "--reverse", f"--max-count={count + 1}", "HEAD").split()
    total = saved = theirs = everything = missed = missed_by_testmon = 0
    failing = set()
    for commit in commits:
        project.git("checkout", "--quiet", "--force", commit)
        checkout.add_settings()
        left_out = {name for name, test in checkout.stage(ONE_PROCESS, "--stage-quick").items() if test.get("reused")}
        reason = next((line for line in checkout.output.splitlines() if "running every test" in line), "")
        # Without force, testmon selects nothing where `addopts` has `-m`.
        ran = checkout.pytest("--testmon", "--testmon-forceselect")
        full = _full_run(checkout)
        known, failing = failing, {name for name, test in full.items() if test["outcome"] == "failed"}
        if not (seconds := sum(test["duration"] for test in full.values())):
            sys.exit(f"no test ran at {commit[:8]}. It may need a --requirement.\n{checkout.output[-2000:]}")
        for name in sorted(failing):
            print(f"{commit[:8]}: FAILED {name}: {full[name]['message'][:300]}", file=sys.stderr)
        if commit == commits[0]:
            continue
        share = sum(test["duration"] for name, test in full.items() if name in left_out) / seconds
        their_share = sum(test["duration"] for name, test in full.items() if name not in ran) / seconds
        total, saved, theirs = total + seconds, saved + share * seconds, theirs + their_share * seconds
        everything += not left_out
        missed += bool(failing & left_out)
        missed_by_testmon += bool(failing - ran.keys() - known)
        print(f"{commit[:8]}: saved {share:.1%}, testmon {their_share:.1%} {reason}", file=sys.stderr, flush=True)
    cells = [f"{len(commits) - 1}, to {commits[-1][:8]}", f"{saved / total:.0%}", everything, missed]
    return f"| {' | '.join(map(str, [*cells, f'{theirs / total:.0%}', missed_by_testmon]))} |"
