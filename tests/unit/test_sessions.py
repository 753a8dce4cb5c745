import inspect

import pytest

from nox_stages.sessions import COMMANDS, INSTALL, STAGE
from nox_stages.settings.load import SESSIONS


@pytest.mark.parametrize(
    ("command", "arguments"),
    [(STAGE, 3), (INSTALL, 2), *((command, 1) for command in COMMANDS.values())],
    ids=lambda value: getattr(value, "entry_point", value),
)
def test_each_entry_point_exists_and_takes_its_arguments(command, arguments):
    parameters = inspect.signature(command.load()).parameters
    assert len(parameters) == arguments
    assert next(iter(parameters)) == "invocation"


def test_the_settings_reserve_the_name_of_each_session():
    assert {*SESSIONS, "watch", "shell"} == {"install", *COMMANDS}
