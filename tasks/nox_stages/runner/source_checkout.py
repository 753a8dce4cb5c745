"""A stage's `source`: tests from another repository, at one exact commit.

A `branch` is resolved to a commit once, before the stage is planned.
"""

import os
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nox_stages.places.host import Host
from nox_stages.places.supervisor import run_tool
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.settings.model import Source, Stage
from nox_stages.settings.rules import why_missing
from nox_stages.util import console, files, locks, process
from nox_stages.util.errors import StageError
from nox_stages.util.progress import show_progress

# git sets these for its hooks, and they would point our commands at the project's own repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE")
_DEPTHS = {False: 0, True: 1, "recursive": 20}
_UNUSED_SECONDS = 7 * 24 * 3600
COMMITS_VARIABLE = "NOX_STAGES_COMMITS"  # words KEY=COMMIT, by which the jobs of one CI run agree
COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def _git_variables() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    return variables | {"GIT_TERMINAL_PROMPT": "0"}


def _address(project: Project, source: Source) -> str:
    assert source.git
    return str(project.root / source.git) if os.path.exists(project.root / source.git) else source.git


def branch_key(source: Source) -> str:
    """Stands for a branch in `COMMITS_VARIABLE`. The address itself may contain a login."""
    return files.digest(f"{source.git} {source.branch}".encode())[:12]


@cache
def _ask_for_head(address: str, branch: str) -> str:
    reference = f"refs/heads/{branch}"
    try:
        result = process.run(["git", "ls-remote", "--", address, reference], seconds=120, env=_git_variables())
    except process.ProcessError as error:
        raise StageError(f"could not ask `source.git` for its branch {branch}: git {error}") from None
    for line in result.stdout.splitlines():
        commit, _, name = line.partition("\t")
        if name == reference and COMMIT.fullmatch(commit):
            return commit
    cause = "it has no such branch" if result.ok else console.redacted(result.output.strip())
    raise StageError(
        f"could not find the branch {branch} of `source.git`: {cause}\nCheck `source.git` and `source.branch`."
    )


def head_of_branch(project: Project, source: Source) -> str:
    """The same for all sessions of one call of Nox, and for all jobs that share `COMMITS_VARIABLE`."""
    assert source.branch
    agreed = dict(word.partition("=")[::2] for word in os.environ.get(COMMITS_VARIABLE, "").split())
    if COMMIT.fullmatch(commit := agreed.get(branch_key(source), "")):
        return commit
    return _ask_for_head(_address(project, source), source.branch)


def at_head_of_branch(project: Project, stage: Stage) -> Stage:
    """The stage with a `source.rev`. If there is none to be had, `check_out` says why, so that the run has a record."""
    assert stage.source
    with suppress(StageError):
        return replace(stage, source=replace(stage.source, rev=head_of_branch(project, stage.source)))
    return stage


class _Repository(NamedTuple):
    address: str
    rev: str
    parent: "_Repository | None" = None  # of a submodule


def submodule_address(parent: str, address: str) -> str:
    """An address that begins with ./ or ../ is relative to that of its repository."""
    if not address.startswith(("./", "../")):
        return address
    joined = parent.rstrip("/") + "/"
    for step in filter(lambda step: step not in ("", "."), address.split("/")):
        joined = re.sub(r"[^/:\\]*/$", "", joined) if step == ".." else f"{joined}{step}/"
    return joined.removesuffix("/")


class _Checkout:
    """The fetched commits are kept outside the tests' folder, so cleaning that folder undoes whatever the tests did."""

    def __init__(self, project: Project, plan: Plan, repository: _Repository, folder: Path) -> None:
        self._project, self._plan, self._folder = project, plan, folder
        self._repository, self._address, self._rev = repository, repository.address, repository.rev
        self._store = plan.folder.with_name(f"{plan.name}-{self._rev[:12]}.git")
        self._what = (
            f"the submodule {folder.relative_to(plan.folder).as_posix()}" if repository.parent else "`source.git`"
        )

    def _git(self, *args: str) -> tuple[bool, str]:
        folder, parent = self._folder, self._repository.parent
        index = self._store / f"index-{files.digest(os.fsencode(folder))[:12]}"
        env = _git_variables() | {"GIT_INDEX_FILE": str(index)}
        if parent and not os.path.exists(parent.address.removeprefix("file://")):
            env["GIT_PROTOCOL_FROM_USER"] = "0"  # as git itself does, so that it cannot name a folder of this machine
        command = ["git", f"--git-dir={self._store}", f"--work-tree={folder}", *args]
        done = run_tool(Host(self._project), command, env, self._plan.stage.install.timeout, cwd=folder)
        return done.ok, done.stdout if done.ok else self._plan.redactor().text(done.output or f"git {done.how}")

    def _has_commit(self) -> bool:
        return self._git("cat-file", "-e", f"{self._rev}^{{commit}}")[0]

    def _reset_store(self) -> None:
        files.remove(self._store)
        self._git("init", "--quiet", *(["--object-format=sha256"] if len(self._rev) == 64 else []))

    def _fetch(self) -> None:
        with show_progress(f"fetching the tests from {self._plan.redactor().text(self._address)} at {self._rev[:12]}"):
            self._reset_store()
            fetched, output = self._git("fetch", "--quiet", "--depth=1", "--", self._address, self._rev)
            if not fetched:  # some servers serve only branches and tags
                self._reset_store()
                every_branch = "+refs/heads/*:refs/remotes/source/*"
                fetched, output = self._git("fetch", "--quiet", "--tags", "--", self._address, every_branch)
        if not self._has_commit():
            cause = "it has no such commit" if fetched else output
            raise StageError(
                f"could not fetch commit {self._rev} of {self._what}: {cause}\nCheck `source.git` and `source.rev`."
            )

    def _restore(self) -> str | None:
        """Make the folder contain the commit's files and no others. Returns git's error, if any."""
        for args in (("read-tree", "--reset", "-u", self._rev), ("clean", "--quiet", "-ffdx")):
            done, output = self._git(*args)
            if not done:
                return output
        return None

    def _submodules(self) -> dict[str, _Repository]:
        """By path. Like git, it skips one that .gitmodules does not describe."""
        entries = self._git("config", "--null", f"--blob={self._rev}:.gitmodules", "--list")[1].split("\0")
        config = dict(entry.partition("\n")[::2] for entry in entries)
        found = {}
        for key, path in config.items():
            if key.endswith(".path") and (address := config.get(key.removesuffix("path") + "url")):
                link = re.fullmatch(
                    r"160000 commit (\w+)\t(.*)\0", self._git("ls-tree", "-z", self._rev, "--", path)[1]
                )
                if link:
                    found[link[2]] = _Repository(submodule_address(self._address, address), link[1], self._repository)
        return found

    def make(self, depth: int) -> None:
        """`depth` is the levels of submodules to check out too."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._restore() is not None:
            self._fetch()  # for the first time, or over what a killed git left
            if error := self._restore():
                raise StageError(
                    f"could not check out the stage's `source`: {error}\n"
                    f"Delete {files.display_path(self._plan.folder)}, and run it again."
                )
        for path, repository in self._submodules().items() if (self._folder / ".gitmodules").exists() else ():
            if depth:
                _Checkout(self._project, self._plan, repository, self._folder / path).make(depth - 1)
            else:  # git leaves what an earlier run put there
                files.remove(self._folder / path)
                (self._folder / path).mkdir()


def _remove_unused_stores(plan: Plan) -> None:
    """A branch leaves one behind whenever it moves. Each checkout rewrites an index in the store that it uses."""
    for store in plan.folder.parent.glob(f"{plan.name}-{'?' * 12}.git"):
        if store.stat().st_mtime < time.time() - _UNUSED_SECONDS:
            files.remove(store)


def check_out(project: Project, plan: Plan) -> None:
    source, folder = plan.stage.source, plan.folder
    assert source
    if not source.rev:
        head_of_branch(project, source)
        raise StageError("`source.git` did not answer at first. Run the stage again.")
    address = _address(project, source)
    lock = project.work_dir / "locks" / f"source-{plan.name}.lock"
    with locks.exclusive(lock, f"another Nox that is fetching the tests of {plan.name}", plan.stage.install.timeout):
        _Checkout(project, plan, _Repository(address, source.rev.lower()), folder).make(_DEPTHS[source.submodules])
        _remove_unused_stores(plan)
    # Keeps pytest from climbing up to the project's own settings.
    files.write_atomic(folder.parent / "pytest.ini", "[pytest]\n")
    for key, path in (("cwd", plan.stage.cwd), *(("tests", path) for path in plan.stage.tests or ())):
        if message := why_missing(folder, path.partition("::")[0]):
            hint = " If it is in a submodule, set `source.submodules`." if (folder / ".gitmodules").exists() else ""
            raise StageError(f"`{key}`, in the stage's `source` at {source.rev[:12]}: {message}{hint}")
