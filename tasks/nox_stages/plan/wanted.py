"""Which of a stage's tests a run is for, and why."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from nox_stages.plan.invocation import CiRun
from nox_stages.plan.options import Options
from nox_stages.settings.model import Stage
from nox_stages.util.errors import StageError

Kind = Literal["all", "failed", "replay", "in-order", "affected", "quick"]


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """pytest's own arguments, such as `-k`, narrow it further. Only pytest can tell whether they do."""

    kind: Kind = "all"
    only: tuple[str, ...] | None = None  # the ids of the tests that failed, or are replayed
    files: tuple[str, ...] | None = None  # for "in-order": the only ones to collect
    may_narrow: bool = False  # whether pytest's arguments may choose among `only`
    from_shard: bool = False  # whether `only` lists the tests of a shard
    why_all: str = ""  # why "affected" or "quick" can leave no test out
    reusable: tuple[str, ...] = ()  # for "affected": the keys of the processes whose results still hold
    unlikely: dict[str, str] = {}  # for "quick": the keys of the tests to leave out, each with its parameters' digest
    reasons: dict[str, str] = {}  # why each recorded test is to run, by id
    needs_pytest: bool = True  # false where every result is reused, and there can be no new test

    @property
    def records(self) -> bool:
        """Whether the run records what its processes use."""
        return self.kind in ("affected", "quick")

    def for_stage(self, stage: Stage) -> "Selection":
        """A command has no tests inside it for a guess to choose among."""
        return replace(self, kind="affected") if self.kind == "quick" and stage.runs_commands else self


def asked_for(options: Options, stage: Stage, ci: CiRun) -> Selection:
    flags: dict[Kind, bool] = {"failed": options.failed, "affected": options.affected, "quick": options.quick}
    kinds = [kind for kind, is_given in flags.items() if is_given]
    if len(kinds) > 1:
        raise StageError(f"--stage-{kinds[0]} and --stage-{kinds[1]} both choose the tests. Give one of them.")
    selection = Selection(kind=kinds[0] if kinds else "all").for_stage(stage)
    if selection.records and ci.wants_every_test:
        return replace(selection, why_all="CI selects tests only for pull requests")
    return selection
