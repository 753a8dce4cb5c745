"""A source page names the tests that ran each line."""

TESTS = """
    import calc, pathlib, time
    def test_fine():
        calc.one()
    def test_hangs_once():
        if not pathlib.Path("tried").exists():
            pathlib.Path("tried").touch()
            calc.one()
            time.sleep(100)
"""


def test_a_test_that_was_stopped_is_named_on_the_lines_that_it_ran(make):
    project = make({"tests/test_it.py": TESTS}, "[tool.nox-stages]\nretries = 1\ntest-timeout = 2\n")
    project.nox("-s", "unit", "--", "--stage-affected")
    project.nox("-s", "coverage-report")
    [page] = project.root.glob("stage-results/report/source/*.html")
    assert "</summary>flaky: tests/test_it.py::test_hangs_once\ntests/test_it.py::test_fine<" in page.read_text()
