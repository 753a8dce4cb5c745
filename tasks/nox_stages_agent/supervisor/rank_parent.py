"""The parent of one rank. It reports how the rank ended, and outlives it, or the launcher would kill the others."""

import os
import signal
import socket
import subprocess
import sys
from typing import Any

from nox_stages_agent import system
from nox_stages_agent.protocol import launch_files
from nox_stages_agent.protocol import rank_messages as messages
from nox_stages_agent.protocol.job import (
    CARRIED_VARIABLE,
    NODE_VARIABLE,
    RANK_SOURCES,
    SUPERVISOR_VARIABLE,
    environment,
)
from nox_stages_agent.protocol.wire import Wire, connect, unexpected
from nox_stages_agent.supervisor import lifeline
from nox_stages_agent.supervisor.channel import LOOPBACK, free_port
from nox_stages_agent.supervisor.inbox import Disconnected, Inbox, in_background
from nox_stages_agent.supervisor.process_tree import ProcessTree

SupervisorWire = Wire[messages.ToParent, messages.FromParent]

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")


def serve_rank(launch: str) -> None:
    address = launch_files.read(launch, launch_files.ADDRESS_FILE, launch_files.Address)
    rank = next((os.environ[name] for name in RANK_SOURCES if name in os.environ), None)
    if rank is None:
        sys.exit(f"the launcher set none of {', '.join(RANK_SOURCES)}, so this process has no rank")
    # Slurm knows how to reach the machine that started the step, even where its name is unknown.
    hosts = [*address.hosts, *filter(None, [os.environ.get("SLURM_LAUNCH_NODE_IPADDR")])]
    if socket.gethostname() in hosts:
        hosts = [LOOPBACK]
    try:
        connection = connect(hosts, address.port)
        supervisor = connection.getpeername()[0]
        if supervisor != LOOPBACK:
            in_background(_end_if_cut_off, connect([supervisor], address.port), address.token)
    except OSError as error:
        sys.exit(
            f"rank {rank} on {socket.gethostname()} cannot reach the supervisor at {hosts[0]}: {error}. "
            "If the ranks span machines, set `nodes`, and let them reach the machine that runs Nox."
        )
    wire = SupervisorWire.over_socket(connection, messages.ToParent)
    host_name = socket.gethostname()
    node, slurm_job = os.environ.get(NODE_VARIABLE) or host_name, os.environ.get("SLURM_JOB_ID", "")
    wire.send(messages.ParentHello(address.token, int(rank), node, host_name, free_port(), slurm_job))
    if isinstance(order := wire.receive(), messages.StartRank):  # else the launch is over before it began
        order.fixed_env[SUPERVISOR_VARIABLE] = supervisor
        _run(launch, wire, int(rank), order)


def _end_if_cut_off(connection: socket.socket, token: str) -> None:
    """Nothing is saved first. The launch's folder lies beyond the cut, and touching it could block for good."""
    wire = Wire[messages.ToParent, messages.LifelineHello].over_socket(connection, messages.ToParent)
    wire.send(messages.LifelineHello(token))
    if lifeline.goes_silent(connection):
        system.kill_descendants()
        os._exit(1)


def _environment(order: messages.StartRank) -> dict[str, str]:
    """Some launchers carry no variables to other machines. What they do set, such as devices, is kept."""
    if order.edits:  # the other variables here are the image's
        names = set(os.environ.pop(CARRIED_VARIABLE, "").split()) - {"RANK"}
        carried = {name: value for name, value in os.environ.items() if name in names}
        return environment(order.env | carried | order.fixed_env, *order.edits)
    if not order.is_rank:  # no launcher has come between
        return order.env | order.fixed_env
    env = {**order.env, **os.environ}
    for name in _SEARCH_PATHS:
        if order.env.get(name, "") not in env.get(name, ""):
            env[name] = order.env[name] + os.pathsep + env[name]
    if "TORCHELASTIC_USE_AGENT_STORE" in env:
        # torchrun's own store outlives a process group, and the next group would read its stale addresses.
        env["TORCHELASTIC_USE_AGENT_STORE"] = "False"
    return env | order.fixed_env


def _run(launch: str, wire: SupervisorWire, rank: int, order: messages.StartRank) -> None:
    system.own_descendants()
    inbox = Inbox[messages.ToParent | messages.ColdStart]()
    tree = ProcessTree(inbox, launch)
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signalled.append(received))
    # MPI reaches its launcher through inherited descriptors.
    options: dict[str, Any] = {
        "close_fds": False,
        "stdin": subprocess.PIPE if order.takes_input else subprocess.DEVNULL,
    }
    if system.LINUX:
        options["preexec_fn"] = system.die_with_parent
    tree.start(order.argv, _environment(order), order.cwd, rank, order.preload, **options)
    in_background(inbox.follow, wire)
    is_ending = False
    while not signalled:
        message, _ = inbox.take(0 if is_ending else 0.2)
        match message:
            case messages.Output() | messages.Exited() | messages.ColdStart():
                wire.send(message)
            case messages.Input():
                tree.feed(message.data)
            case messages.Interrupt():
                tree.interrupt()
            case messages.GetStacks():
                wire.send(messages.Stacks(tree.stacks()))
            case messages.Probe():
                wire.send(messages.Probed(rank, tree.blocked_child()))
            case messages.AwaitLeftovers():
                wire.send(messages.Leftovers(tree.await_leftovers()))
            case messages.EndProcesses():
                with inbox.unthrottled():
                    tree.end()
                is_ending = True  # the reply follows the last output
            case None:
                if is_ending:
                    wire.send(messages.ProcessesEnded())
                is_ending = False
                tree.reap()
            case messages.Release() | messages.StartRank() | Disconnected():
                break
            case _:
                unexpected(message)
    with inbox.unthrottled():
        tree.end()
