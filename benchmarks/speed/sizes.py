"""The cases at the sizes of real projects: thousands of tests, and a data set in the checkout."""

from projects import Project
from speed import peers
from speed.timing import at_most

DATA_FILES = 100_000
TESTPATHS = '[tool.pytest.ini_options]\ntestpaths = ["tests"]\n'


def suite(modules, tests_in_each):
    files = {}
    for module in range(modules):
        numbers = range(tests_in_each)
        files[f"src/calc/part{module}.py"] = "".join(f"def add{n}(x):\n    return x + {n}\n" for n in numbers)
        tests = "".join(f"def test_{n}():\n    assert part.add{n}(1) == {n + 1}\n" for n in numbers)
        files[f"tests/test_part{module}.py"] = f"from calc import part{module} as part\n{tests}"
    return files


def committed(bench, name, files, settings, deps=()):
    project = Project(bench.home / name).make(files, settings, deps)
    project.write({".gitignore": ".coverage*\njunit.xml\n"}).commit()
    bench.command(project, "nox", "-s", "install")()
    return project


def add_data(project):
    """In a hundred folders, as the classes of a data set are. git neither tracks nor ignores them."""
    for number in range(DATA_FILES):
        folder = project.root / "data" / f"class{number % 100}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.json").write_text(str(number))
    return project


def many_tests(bench):
    project = committed(bench, "many", suite(50, 100), TESTPATHS, ["pytest-cov", "pytest-xdist"])
    pytest = [peers.programs_of(project) / "pytest", "--cov=calc", "--cov-report=", "--junitxml=junit.xml"]
    for work, args in (("5,000 short tests", []), ("The same on two xdist workers", ["-n2"])):
        ours, theirs = bench.turns(
            bench.command(project, "nox", "-s", "unit", "--", *args), bench.command(project, *pytest, *args)
        )
        yield at_most(1.1, work, "`pytest --cov --junitxml`", ours, theirs)


def data_files(bench):
    beside, without = (committed(bench, name, suite(30, 10), TESTPATHS) for name in ("data", "no-data"))
    ours, theirs = bench.turns(
        bench.command(add_data(beside), "nox", "-s", "unit"), bench.command(without, "nox", "-s", "unit")
    )
    yield at_most(1.25, f"300 tests beside {DATA_FILES:,} untracked files", "the same without them", ours, theirs)
    beside.write({"pyproject.toml": beside.read("pyproject.toml").replace(TESTPATHS, "")})
    ours, theirs = bench.turns(
        bench.command(beside, "nox", "-s", "unit"), bench.command(beside, peers.programs_of(beside) / "pytest")
    )
    yield at_most(1.25, "The same tree with no `testpaths`", "plain pytest", ours, theirs)


HEADER = peers.HEADER
CASES = [many_tests, data_files]
