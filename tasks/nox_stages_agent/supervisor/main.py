"""Takes one order from Nox: run a stage, a shell or a tool such as the installer, or keep the pool of `preload`."""

import subprocess
import sys
import time

from nox_stages_agent import system
from nox_stages_agent.protocol import nox_messages as messages
from nox_stages_agent.protocol.interactive import RunShell
from nox_stages_agent.protocol.job import JOB_VARIABLE, Job, environment
from nox_stages_agent.protocol.rank_messages import Exited, Output
from nox_stages_agent.protocol.wire import unexpected
from nox_stages_agent.supervisor import container
from nox_stages_agent.supervisor.inbox import Inbox
from nox_stages_agent.supervisor.link import NoxLink
from nox_stages_agent.supervisor.process_tree import ProcessTree


def serve_nox() -> None:
    nox = NoxLink()
    system.own_descendants()
    order = nox.await_order()
    if order is None:
        return
    began = time.time()
    try:
        match order.task:
            case messages.RunStage(jobs):
                _run_stage(jobs, nox)
            case messages.RunTool():
                _run_tool(order.task, nox)
            case RunShell():
                from nox_stages_agent.supervisor.shell import run_shell

                run_shell(order.task, nox)
            case messages.Hold():
                container.hold(nox)
            case messages.KeepWarm():
                if sys.platform == "linux":
                    from nox_stages_agent.supervisor.pool import keep_warm

                    keep_warm(order.task, nox)
            case _:
                unexpected(order.task)
    except OSError as error:
        nox.emit(messages.StageProblem(f"the supervisor could not go on: {error}"))
        ProcessTree(Inbox()).end()
    container.hand_back(order.hand_back, began)
    nox.emit(messages.Done(nox.cancelled))


def _run_stage(jobs: list[Job], nox: NoxLink) -> None:
    from nox_stages_agent.supervisor.launches import Launches

    number = 1
    for position, job in enumerate(jobs):
        if not nox.cancelled and (position == 0 or job.spent + nox.now() < job.timeout):
            launches = Launches(job, position, number, nox)
            launches.run()
            number = launches.next_number


def _run_tool(task: messages.RunTool, nox: NoxLink) -> None:
    inbox = Inbox[Exited]()
    tree = ProcessTree(inbox)
    env = environment({**task.env, JOB_VARIABLE: ""}, [], task.prepend, task.extend)
    tree.start(task.argv, env, task.cwd, 0, stderr=subprocess.PIPE)
    status, oom_kills = None, system.oom_kills()
    while status is None and not nox.cancelled and nox.now() < task.timeout:
        message, _ = inbox.take(0.1)
        if isinstance(message, Output):
            nox.emit(message)
        elif isinstance(message, Exited):
            status = message.status
    nox.emit(messages.ToolExited(status, None if status is None else system.describe_death(status, oom_kills)))
    if status == 0 and task.linger:  # what a `before` command started serves the stage
        _keep_services(tree, inbox, nox)
    with inbox.unthrottled():
        tree.end()
    for left in inbox.remaining():
        if isinstance(left, Output):
            nox.emit(left)


def _keep_services(tree: ProcessTree, inbox: Inbox[Exited], nox: NoxLink) -> None:
    """Pass on what the processes that a `before` command left print, and report their end."""
    is_serving, has_reported = tree.has_processes(), False
    nox.emit(messages.Lingering())
    is_last_look = False
    while not is_last_look:
        is_last_look = nox.cancelled
        message, _ = inbox.take(0 if is_last_look else 0.1)
        if isinstance(message, Output):
            nox.emit(message)
        for status in filter(None, tree.reap()):
            nox.emit(messages.ToolExited(status, system.describe_exit(status)))
            has_reported = True
    if is_serving and not has_reported and not tree.has_processes():
        nox.emit(messages.ToolExited(0, "has ended"))
