"""Nox's end of `preload`: a supervisor that keeps the warm interpreters. The agent's `runtime/warm.py` forks them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from nox_stages import launchers
from nox_stages.environments.context import StageContext
from nox_stages.places.supervisor import Supervisor
from nox_stages.terminal import announce
from nox_stages.util.errors import StageError
from nox_stages_agent import system
from nox_stages_agent.protocol import nox_messages as events
from nox_stages_agent.protocol.job import Preload


class Pool:
    def __init__(self, settings: Preload | None = None) -> None:
        self.settings = settings  # None while tests start cold


def _why_not(context: StageContext) -> str | None:
    plan = context.plan
    if not system.LINUX and context.place.shares_host_programs:
        return "forking is only safe on Linux"
    if not launchers.of(plan.stage).allows_preload:
        able = launchers.names_where(lambda launcher: launcher.allows_preload and launcher.lockstep, "or")
        return f"{plan.stage.launcher} starts the ranks, and only {able} can fork them"
    if plan.stage.workers and not plan.ranks:
        return "xdist starts its workers itself"
    return None


@contextmanager
def open_pool(context: StageContext, *, quick_exit: bool) -> Iterator[Pool]:
    place, stage, layout = context.place, context.plan.stage, context.environment.info.layout
    if not stage.preload or stage.runs_commands:
        yield Pool()
    elif reason := _why_not(context):
        announce.cold_start(reason)
        yield Pool()
    else:
        address = f"\0nox-stages-{os.urandom(12).hex()}"  # abstract, as a path may be too long for a socket
        with Supervisor(place, {}) as supervisor:
            supervisor.order(events.KeepWarm(address, place.inside(place.project.work_dir)))
            answer = next(message for message in supervisor.messages() if not isinstance(message, events.Alive))
            if isinstance(answer, events.StageProblem):
                raise StageError(f"{answer.message}. Remove `preload`, or pass --stage-no-preload.")
            own = sorted(layout.names()) if layout else []
            root, limit = place.inside(place.project.root), max(1, int(0.8 * stage.collect_limit))
            yield Pool(Preload(address, list(stage.preload), root, own, quick_exit, limit))
