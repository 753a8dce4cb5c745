"""Reads the options in another program's arguments."""

from collections.abc import Sequence


def option_values(args: Sequence[str], *names: str) -> list[str]:
    """The values in `--name=value`, `--name value`, `-nvalue` and `-n value`, in their order."""
    return [
        following if arg == name else arg.removeprefix(name).removeprefix("=")
        for arg, following in zip(args, [*args[1:], ""], strict=False)
        for name in names
        if arg == name or arg.startswith(f"{name}=" if name.startswith("--") else name)
    ]
