"""Opens a shell, or runs a command, where a stage's tests run: same place, environment, variables and GPUs."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from nox_stages import launchers
from nox_stages.commands.naming import variants_named
from nox_stages.environments.context import StageContext
from nox_stages.places.supervisor import Supervisor
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.selection import stages_with_tests
from nox_stages.runner import job
from nox_stages.runner.command import with_python
from nox_stages.runner.planning import plan_here
from nox_stages.runner.runner import Runner
from nox_stages.settings.matrix import Variant
from nox_stages.terminal import keyboard
from nox_stages.util import console
from nox_stages.util.errors import StageError, did_you_mean
from nox_stages.util.text import short_list
from nox_stages_agent import system
from nox_stages_agent.protocol.interactive import RunShell
from nox_stages_agent.protocol.nox_messages import StageProblem, ToolExited
from nox_stages_agent.protocol.rank_messages import Input, Output

_SIGNALLED = 128  # a shell adds this to the number of the signal that ended a command


def _variant(invocation: Invocation) -> Variant:
    settings, name = invocation.project.settings, next(iter(invocation.options.args), "")
    variants = variants_named(settings, name)
    if not variants:
        stages = list(stages_with_tests(invocation.project) or settings.stages)
        problem = f"there is no stage {name}.{did_you_mean(name, stages)}" if name else "no stage was named."
        raise StageError(
            f"{problem} Name one first, as in `nox -s shell -- {stages[0]}`. The stages are {short_list(stages, 10)}."
        )
    if variants[1:]:
        chosen, other = map(settings.session_name, variants[:2])
        console.say(f'this is {chosen}. For another variant, name it: nox -s shell -- "{other}"')
    return variants[0]


def _task(context: StageContext, command: tuple[str, ...]) -> RunShell:
    plan, place = context.plan, context.place
    has_terminal = not system.WINDOWS and os.isatty(0) and os.isatty(1) and system.in_foreground(0)
    env = job.variables(context)
    # The environment may have no pip, and the one on PATH would then change another.
    env.setdefault("PIP_PYTHON", context.environment.info.executable)
    if has_terminal:
        if "COLUMNS" not in plan.variables:  # programs would believe it even after the window is resized
            env.pop("COLUMNS", None)
        env.setdefault("TERM", os.environ.get("TERM", "xterm"))  # an image has none
    return RunShell(
        argv=with_python(command, context.environment.info.executable) if command else [],
        cwd=place.inside(plan.cwd),
        env=env,
        unset=job.unset_variables(plan),
        prepend=job.search_paths(context),
        extend=plan.extensions(place.inside),
        name=plan.name,
        window=list(os.get_terminal_size(1)) if has_terminal else None,
        has_own_stderr=not (has_terminal and os.isatty(2)),
    )


@contextmanager
def _following_the_window(supervisor: Supervisor) -> Iterator[None]:
    def resize(*_: object) -> None:
        # A handler must not wait for the pipe, which the code that it interrupted may hold.
        message = Input(0, b"", list(os.get_terminal_size(1)))
        threading.Thread(target=supervisor.feed, args=[message], daemon=True).start()

    if sys.platform == "win32":
        yield
        return
    previous = signal.signal(signal.SIGWINCH, resize)
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, previous)


@contextmanager
def _writer(descriptor: int) -> Iterator[Callable[[bytes], None]]:
    """Secrets are hidden in a pipe or a file, which may be a log. A terminal must echo each key at once."""
    stream = None if os.isatty(descriptor) else console.redacting_stream()

    def write(data: bytes, *, final: bool = False) -> None:
        left = stream.feed(data, final=final) if stream else data
        while left:
            left = left[os.write(descriptor, left) :]

    yield write
    write(b"", final=True)


def _converse(supervisor: Supervisor, task: RunShell) -> ToolExited:
    """Pass on the input and the output until the command has ended."""
    is_asked = threading.Semaphore(0)
    ending, is_connected = ToolExited(None, None), False

    def feed(data: bytes) -> None:
        is_asked.acquire()
        supervisor.feed(Input(0, data))

    with ExitStack() as stack:
        stdout, stderr = (stack.enter_context(_writer(descriptor)) for descriptor in (1, 2))
        stack.callback(is_asked.release)  # or the keyboard's thread would wait here for good
        stack.callback(keyboard.disconnect)
        supervisor.order(task)
        if task.window:
            stack.enter_context(_following_the_window(supervisor))
        for message in supervisor.messages():
            if isinstance(message, Output) and message.data:
                (stderr if message.is_stderr else stdout)(message.data)
            elif isinstance(message, Output):
                is_asked.release()
                if not is_connected:
                    is_connected = True
                    keyboard.connect(feed, raw=bool(task.window))
            elif isinstance(message, ToolExited):
                ending = message
            elif isinstance(message, StageProblem):
                raise StageError(message.message)
    return ending


def shell(invocation: Invocation) -> None:
    """The first argument names the stage, and the others are the command."""
    variant, command = _variant(invocation), invocation.options.args[1:]
    invocation = replace(invocation, options=replace(invocation.options, args=(), no_preload=True))
    plan = plan_here(invocation, variant)
    if plan.stage.devices and launchers.of(plan.stage).allocates_gpus:
        console.warn(f"the launcher allocates the GPUs of {plan.name}, so this shell has none leased")
    with Runner(invocation.project, plan, invocation.policy).prepare() as prepared:
        task = _task(prepared.context, command)
        if not command:
            console.say(f"in the environment of {plan.run_id}. Type `exit` to leave it")
        try:
            with Supervisor(prepared.context.place, task.env) as supervisor:
                status, how = _converse(supervisor, task)
        except BrokenPipeError:  # as when `head` has read enough
            raise SystemExit(_SIGNALLED + 13) from None
    if status is None:
        raise StageError("the command was ended from outside")
    if status:
        console.say(f"the {'command' if command else 'shell'} {how}", "bad")
        raise SystemExit(status if status > 0 else _SIGNALLED - status)  # Nox itself knows only 0 and 1
