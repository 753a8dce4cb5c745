"""Which of a stage's commands run, and with what arguments."""

from collections.abc import Sequence

from nox_stages.settings.model import Stage
from nox_stages.util.errors import StageError, did_you_mean


def chosen(name: str, stage: Stage, args: Sequence[str], only: Sequence[str] | None) -> dict[str, list[str]]:
    """Each command by its name. Names at the start of `args` pick commands, and the rest is added to each."""
    scripts = stage.scripts
    count = next((position for position, arg in enumerate(args) if arg not in scripts), len(args))
    if args and not count and not args[0].startswith("-"):
        hint = did_you_mean(args[0], scripts) or f" Its commands are {', '.join(scripts)}."
        raise StageError(f'{name} has no command "{args[0]}".{hint}')
    wanted = args[:count] or only or scripts
    if gone := [script_name for script_name in wanted if script_name not in scripts]:
        raise StageError(
            f"{name} no longer has the command {gone[0][:100]!r}. Name those to run, or check out the run's commit."
        )
    return {
        script_name: [*script.command, *args[count:]]
        for script_name, script in scripts.items()
        if script_name in wanted
    }
