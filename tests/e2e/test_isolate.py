"""`isolate`, and what a launch of only some tests collects and brings along."""

import pytest

ALONE = """
    import sys, calc
    def test_{name}():
        assert calc.one() and [module for module in sys.modules if module.startswith("test_")] == [__name__]
"""


@pytest.mark.parametrize("kind", ["", 'launcher = "local"'], ids=["plain", "ranks"])
def test_each_file_is_alone_in_its_process_and_the_stage_has_one_record(make, kind):
    files = {f"tests/{folder}/test_{name}.py": ALONE.format(name=name) for folder, name in ("xa", "xb", "yc")}
    files["tests/y/test_crash.py"] = "import os\ndef test_crash():\n    os.abort()\ndef test_after():\n    pass\n"
    project = make(files, f'[tool.nox-stages.stages.unit]\nisolate = "file"\n{kind}\n')
    output = project.nox("-s", "unit", "coverage-report", ok=False)
    passed = dict.fromkeys(["test_a", "test_b", "test_c", "test_after"], "passed")
    assert project.outcomes("unit") == passed | {"test_crash": "crashed"}
    assert project.covered() == {"one"}
    assert "tests/x/test_b.py is isolated" in output


def test_a_retry_collects_its_own_file_and_all_of_them_if_it_must(make):
    fails_once = """
        import os, sys, calc
        {needs}
        def test_{name}():
            with open("tries-{name}", "a+") as file:
                print("test_a" in sys.modules, file=file)
                assert calc.one() and file.tell() > 5
    """
    files = {"tests/test_a.py": "import builtins\nbuiltins.registered = 1\ndef test_a():\n    pass\n"}
    project = make(files, "[tool.nox-stages]\nretries = 1\n")
    project.write({"tests/test_b.py": fails_once.format(name="b", needs="")}).nox("-s", "unit")
    assert project.read("tries-b").split() == ["True", "False"]
    project.write({"tests/test_c.py": fails_once.format(name="c", needs="registered")}).nox("-s", "unit")
    assert project.outcomes("unit") == {"test_a": "passed", "test_b": "passed", "test_c": "flaky"}


def test_a_shard_does_not_turn_a_failure_into_a_skip(make):
    tests = """
        import calc, pytest
        MODELS = []
        def test_1_train():
            MODELS.append(calc.one())
        def test_2_export():
            if not MODELS:
                pytest.skip("nothing was trained")
            assert MODELS == [99]
    """
    project = make({"tests/test_it.py": tests})
    project.nox("-s", "unit", "--", "--stage-shard", "2/2", ok=False)
    assert project.outcomes("unit") == {"test_2_export": "failed"}
