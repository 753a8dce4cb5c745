"""The table `container`."""

from nox_stages.settings.types import Argument, Table, Text


class Container(Table, frozen=True, kw_only=True):
    image: Text | None = None
    build: Text | None = None
    name: Text | None = None
    context: Text = "."
    engine: Text | None = None  # the places validate it
    python: Text | None = None
    options: tuple[Argument, ...] = ()
