import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.plan import options
from nox_stages.util.errors import StageError, did_you_mean, nearest


@pytest.mark.parametrize(
    ("name", "valid", "expected"),
    [
        ("test_timout", ["timeout", "test-timeout"], "test-timeout"),
        ("e2f", ["unit", "e2e"], "e2e"),
        ("tets", ["Tests", "docs"], "Tests"),
        ("artifacts", ["retries", "tests", "platforms"], None),
        ("anything", [], None),
    ],
)
def test_only_a_close_name_is_suggested(name, valid, expected):
    assert nearest(name, valid) == expected
    assert did_you_mean(name, valid) == (f' Did you mean "{expected}"?' if expected else "")


@pytest.mark.parametrize(
    ("settings", "next_step"),
    [
        ("stages.unit.zebra = []", "The keys are "),
        ("launcher = 'zebra'", '"torchrun"'),
        ("deps = ['zebra']", "oldest"),
        ("ci.on = ['zebra']", "Choose from pull-request, merge-queue, push, tag, manual, tag:PATTERN."),
        ("stages.e2e.tests = ['zebra']", "relative to the project's folder"),
    ],
)
def test_a_setting_with_no_close_name_still_gets_a_next_step(fresh, settings, next_step):
    with pytest.raises(StageError) as error:
        load_project(fresh.make({}, f"[tool.nox-stages]\n{settings}").root)
    assert next_step in str(error.value)
    assert "Did you mean" not in str(error.value)


def test_an_option_with_no_close_name_gets_the_list():
    with pytest.raises(StageError, match=r"--stage-quux\. The options are --stage-affected, --stage-after"):
        options.parse(["--stage-quux"])
