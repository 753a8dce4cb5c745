import pytest

from calls import call
from nox_stages.report import never_ran
from nox_stages.results import record, store
from nox_stages.results.record import Census, Unmatched
from projects import PASSING

FILE = "tests/test_it.py"
BOTH_FILES = (FILE, "tests/e2e/test_all.py")


def passed(name):
    return record.TestResult(id=f"{FILE}::{name}", outcome="passed", duration=1)


def skipped(name, reason="no GPU"):
    return record.TestResult(id=f"{FILE}::{name}", outcome="skipped", duration=0, message=reason)


def store_run(checkout, stage, *tests, shard=None, fields=None, **census):
    name = f"{stage}_py3" + (f"_{shard[0]}" if shard else "")
    census = Census(**{"files": BOTH_FILES} | census)
    checkout.store(name, tests=tests, census=census, inputs={"shard": shard}, **fields or {})


def found(checkout):
    project = call(checkout).project
    runs = [store.read(folder) for folder in store.run_folders(project)]
    return never_ran.outside_the_gate(project, runs)


def names(groups):
    return {group.reason: [name.removeprefix(f"{FILE}::") for name in group.names] for group in groups}


def test_a_test_that_one_run_executes_has_run(checkout):
    store_run(checkout, "unit", skipped("test_a"), skipped("test_b"))
    store_run(checkout, "e2e", passed("test_a"), skipped("test_b", "broken"))
    assert names(found(checkout).nowhere) == {"skipped: broken; skipped: no GPU": ["test_b"]}


@pytest.mark.parametrize(
    ("entries", "is_allowed"),
    [
        ([f"{FILE}::test_b"], True),
        (["./tests/"], True),
        (["*::test_b[*]"], True),
        (["no GPU", "bro*en"], True),
        (["no GPU"], False),  # it skips for another reason where there is one
        ([f"{FILE}::test"], False),
        (["o"], False),
    ],
)
def test_may_skip_takes_an_id_or_all_of_the_reasons(checkout, entries, is_allowed):
    checkout.settings(f"[tool.nox-stages.report]\nmay-skip = {entries!r}")
    store_run(checkout, "unit", skipped("test_b[1]"))
    store_run(checkout, "e2e", skipped("test_b[1]", "broken"))
    result = found(checkout)
    assert (bool(result.allowed), result.amount) == (is_allowed, "" if is_allowed else "1 test")


def test_parameters_that_come_from_the_machine_raise_no_alarm(checkout):
    placeholder = skipped("test_each[NOTSET]", "got empty parameter set for (device)")
    big = f"{FILE}::test_gpu[big]"
    store_run(checkout, "unit", placeholder, deselected=(f"{FILE}::test_gpu[none]", big))
    on_gpus = passed("test_each[cuda0]"), passed("test_gpu[cuda0]"), skipped("test_gpu[fp8]")
    store_run(checkout, "e2e", *on_gpus, deselected=(big,))
    assert sorted(names(found(checkout).nowhere).values()) == [["test_gpu[big]"], ["test_gpu[fp8]"]]


@pytest.mark.parametrize(
    ("settings", "excused"),
    [
        ('command = ["python", "tests/smoke/run.py"]', []),
        ('command = ["python", "-m", "pytest", "-m", "slow"]', ["test_slow"]),
        ('command = ["pytest", "tests"]', ["test_plain", "test_slow"]),
        ('tests = ["tests"]\npytest-args = ["-m", "slow"]', ["test_slow"]),
    ],
)
def test_a_stage_that_has_not_run_is_read_from_its_arguments(checkout, settings, excused):
    checkout.settings(f"[tool.nox-stages.stages.other]\n{settings}")
    checkout.write({"tests/smoke/run.py": ""})
    unmatched = (Unmatched(("slow",), (f"{FILE}::test_plain",)),)
    store_run(checkout, "unit", skipped("test_slow"), skipped("test_plain"), unmatched=unmatched)
    store_run(checkout, "e2e", passed("test_a"))
    assert [name for group in names(found(checkout).elsewhere).values() for name in group] == excused


def test_a_file_that_a_narrowed_run_added_has_run(checkout):
    store_run(checkout, "unit", passed("test_a"), files=(), fields={"narrowed": True, "completed": True})
    store_run(checkout, "e2e", passed("test_a"), files=BOTH_FILES[1:])
    assert found(checkout) == never_ran.NeverRan()


def test_a_class_is_accounted_for_by_its_tests(checkout):
    store_run(checkout, "unit", passed("test_a"), deselected=(f"{FILE}::TestRun", f"{FILE}::TestLeft"))
    store_run(checkout, "e2e", passed("TestRun::TestInner::test_it[a::b]"))
    assert [*names(found(checkout).nowhere).values()] == [["TestLeft"]]


def test_a_stage_that_has_not_run_keeps_only_the_tests_that_it_would_select(checkout):
    checkout.settings('[tool.nox-stages.stages.gpu]\ntests = ["tests"]\nmarker = "gpu"')
    unmatched = (Unmatched(("gpu",), (f"{FILE}::test_unmarked",)),)
    store_run(checkout, "unit", skipped("test_marked"), skipped("test_unmarked"), files=(FILE,), unmatched=unmatched)
    result = found(checkout)
    assert names(result.nowhere) == {"skipped: no GPU": ["test_unmarked"]}
    assert names(result.elsewhere) == {
        "left to gpu, which has not run; skipped: no GPU": ["test_marked"],
        "left to e2e, which has not run": ["tests/e2e/test_all.py"],
    }


def test_a_skipped_stage_does_not_excuse_its_tests(checkout):
    store_run(checkout, "unit", passed("test_a"), files=(FILE,))
    checkout.store("e2e_py3", status="skipped")
    assert names(found(checkout).nowhere) == {"left to e2e, which was skipped": ["tests/e2e/test_all.py"]}


@pytest.mark.parametrize(
    "partial", [{"shard": (1, 2)}, {"fields": {"narrowed": True}}, {"fields": {"finished": False}}]
)
def test_a_partial_run_proves_nothing(checkout, partial):
    store_run(checkout, "e2e", passed("test_a"))
    store_run(checkout, "unit", skipped("test_b"), **partial)
    result = found(checkout)
    assert not result.nowhere
    assert names(result.elsewhere) == {"left to unit, which ran only in part; skipped: no GPU": ["test_b"]}


def test_only_the_projects_own_test_files_count(checkout):
    checkout.settings('[tool.nox-stages.stages.unit]\ntests = ["tests/test_it.py"]')
    others = ["third_party/lib/tests/test_theirs.py", "tests/build/test_built.py", "tests/test_made.py"]
    checkout.write(dict.fromkeys([*others, "src/calc/tests/test_inner.py", "tests/test_forgotten.py"], PASSING))
    checkout.write({"third_party/lib/setup.py": "", "tests/test_helpers.py": "SIZE = 1", ".gitignore": "test_made.py"})
    checkout.commit()
    installed = ".nox/unit/lib/site-packages/calc/tests/test_inner.py"
    store_run(checkout, "unit", passed("test_a"), files=(*BOTH_FILES, installed))
    store_run(checkout, "e2e", passed("test_a"))
    assert names(found(checkout).nowhere) == {
        "outside every stage's `tests` and pytest's `testpaths`": ["tests/test_forgotten.py"]
    }


def test_records_of_earlier_releases_raise_no_alarm(checkout):
    checkout.store(tests=[skipped("test_a")])
    assert found(checkout) == never_ran.NeverRan()
