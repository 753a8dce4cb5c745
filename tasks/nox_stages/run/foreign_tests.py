"""A stage's `source`: tests from another repository, at one exact commit."""

import os

from nox_stages import console, files
from nox_stages.errors import StageError
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.settings.rules import missing


def check_out(project: Project, plan: Plan) -> None:
    source, folder = plan.stage.source, plan.folder
    assert source and source.git and source.rev
    rev = source.rev.lower()
    address = str(project.root / source.git) if os.path.exists(project.root / source.git) else source.git
    env = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    env["GIT_TERMINAL_PROMPT"] = "0"
    store = folder.with_name(f"{folder.name}.git")
    folder.mkdir(parents=True, exist_ok=True)

    def git(*words: str) -> tuple[bool, str]:
        command = ["git", f"--git-dir={store}", f"--work-tree={folder}", *words]
        done = run_tool(Place(project), command, env, plan.stage.install.timeout, cwd=folder)
        return done.ok, plan.redactor().text(done.output or f"git {done.how}")

    def is_here() -> bool:
        return git("cat-file", "-t", rev) == (True, "commit")

    if not is_here():
        with console.working(f"fetching the tests from {plan.redactor().text(source.git)} at {rev[:12]}"):
            git("init", "--quiet", *(["--object-format=sha256"] if len(rev) == 64 else []))
            fetched, output = git("fetch", "--quiet", "--depth=1", "--", address, rev)
            if not fetched:  # some servers hand out only branches and tags
                files.remove(store / "shallow")
                fetched, output = git(
                    "fetch", "--quiet", "--tags", "--", address, "+refs/heads/*:refs/remotes/source/*"
                )
        if not is_here():
            cause = "it has no such commit" if fetched else output
            raise StageError(
                f"could not fetch commit {rev} of `source.git`: {cause}\nCheck `source.git` and `source.rev`."
            )
    for words in (("checkout", "--quiet", "--force", "--detach", rev), ("clean", "--quiet", "-ffdx")):
        done, output = git(*words)
        if not done:
            raise StageError(f"could not check out the stage's `source`: {output}")
    # Keeps pytest from climbing up to the project's own settings.
    files.write_whole(folder.parent / "pytest.ini", "[pytest]\n")
    for path in plan.stage.tests or ():
        if fault := missing(folder, path.partition("::")[0]):
            raise StageError(f"`tests`, in the stage's `source` at {rev[:12]}: {fault}")
