"""The search for a spoiler, on made-up processes."""

import math
import random
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nox_stages.commands.flaky import search
from nox_stages.commands.flaky.search import Finding
from nox_stages_agent.protocol.identity import file_of

OWN = "own.py"


def suite(size):
    return tuple(f"f{n // 10}.py::t{n}" for n in range(size))


def find(suspects, fails_after):
    """The finding, and the number of launches."""
    launches, position_of = [], {suspect: position for position, suspect in enumerate(suspects)}

    def launch(tried):
        positions = [position_of[suspect] for suspect in tried if "::" in suspect]
        assert positions == sorted(set(positions)), "the order was changed"
        launches.append(tried)
        return fails_after(tried)

    return search.find(suspects, launch, OWN), len(launches)


@st.composite
def planted(draw, number, most=300):
    """A suite, and some of its tests in their order."""
    tests = suite(draw(st.integers(number, most)))
    positions = draw(st.sets(st.integers(0, len(tests) - 1), min_size=number, max_size=number))
    return tests, tuple(tests[position] for position in sorted(positions))


@given(planted(1, most=2000))
def test_one_spoiler_takes_the_halving_and_four_launches(case):
    tests, (spoiler,) = case
    finding, launches = find(tests, lambda tried: spoiler in tried)
    assert finding == Finding("spoiled", (spoiler,))
    assert launches <= math.ceil(math.log2(len(tests))) + 4 == search.usual_launches(tests)


@given(st.lists(st.sampled_from("--sc"), max_size=60), st.integers(0, 60))
def test_cleaners_cost_nothing_and_the_last_spoiler_is_blamed(roles, harmless):
    roles = [*roles, "s", *"-" * harmless]
    role_of = dict(zip(suite(len(roles)), roles, strict=True))
    tests = tuple(role_of)
    finding, launches = find(tests, lambda tried: "".join(role_of.get(t, "") for t in tried).rstrip("-")[-1:] == "s")
    assert finding == Finding("spoiled", (tests[-1 - harmless],))
    assert launches <= search.usual_launches(tests)


@given(st.integers(2, search.MOST_TOGETHER).flatmap(planted))
def test_tests_that_spoil_only_together_are_all_found(case):
    tests, spoilers = case
    assert find(tests, lambda tried: set(spoilers) <= set(tried))[0] == Finding("spoiled", spoilers)


@given(planted(1), st.booleans())
def test_an_import_is_blamed_and_not_a_test_of_its_file(case, has_tests):
    tests, (test,) = case
    file = file_of(test) if has_tests else "deselected.py"
    suspects = search.suspects_among(tests, [*dict.fromkeys(map(file_of, tests)), "deselected.py", "later.py"])
    assert find(suspects, lambda tried: file in map(file_of, tried))[0] == Finding("spoiled", (file,))


def test_a_test_may_need_an_import_to_do_harm():
    finding, _ = find(suite(40), lambda tried: "f0.py::t3" in tried and "f2.py" in map(file_of, tried))
    assert finding == Finding("spoiled", ("f2.py", "f0.py::t3"))


@given(st.integers(1, 7), st.randoms(use_true_random=True))
def test_whatever_the_rule_each_culprit_is_needed(size, rng):
    tests, outcomes = tuple(f"{OWN}::t{n}" for n in range(size)), {}

    def fails_after(tried):
        return outcomes.setdefault(tried, bool(tried) and (tried == tests or rng.random() < 0.4))

    kind, culprits = find(tests, fails_after)[0]
    assert kind in ("spoiled", "many")
    if kind == "spoiled":
        assert fails_after(culprits)
        assert not any(fails_after(tuple(other for other in culprits if other != one)) for one in culprits)


@pytest.mark.parametrize(
    ("fails_after", "kind"),
    [(lambda tried: False, "not again"), (lambda tried: True, "fails alone"), (lambda tried: len(tried) > 20, "many")],
)
def test_failures_that_are_no_one_tests_doing(fails_after, kind):
    assert find(suite(64), fails_after)[0].kind == kind


def test_a_failure_that_does_not_come_back_costs_one_launch():
    assert find(suite(1000), lambda tried: False)[1] == 1


@pytest.mark.parametrize("period", [2, 3])
def test_a_test_that_fails_in_turns_gets_no_one_blamed(period):
    for size in range(1, 70):
        turns = count()
        assert find(suite(size), lambda tried, turns=turns: next(turns) % period == 0)[0].kind != "spoiled"


@pytest.mark.parametrize("rate", [0.1, 0.25, 0.33, 0.5, 0.75])
def test_chance_alone_seldom_gets_past_five_repeats_and_the_confirmations(rate):
    rng, tests = random.Random(1), suite(100)
    searches = (find(tests, lambda tried: rng.random() < rate)[0] for _ in range(2000))
    blamed = sum(finding.kind == "spoiled" for finding in searches) / 2000
    assert blamed * (1 - rate) ** 5 < 0.005
