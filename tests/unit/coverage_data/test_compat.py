"""What coverage.py does not document still behaves as Nox's side expects."""

import re
from pathlib import Path

import nox_stages
from nox_stages.coverage_data import compat


def test_relative_patterns_start_from_the_current_folder(here):
    matches = compat.glob_matcher(["src/*"])
    assert matches(str(here.root / "src/a.py")) and not matches(str(here.root / "tests/a.py"))


def test_paths_are_mapped_to_the_first_entry(here):
    here.write({"src/a.py": ""})
    compat.reset_relative_directory()
    mapped = compat.path_mapper({"source": ["src", "*/site-packages"], "empty": []})
    assert Path(mapped("/env/site-packages/a.py")) == here.root / "src/a.py"
    assert mapped("/elsewhere/a.py") == "/elsewhere/a.py"


def test_a_folder_without_an_init_file_counts_only_as_a_namespace(fresh):
    fresh.write({"lib/__init__.py": "", "lib/data.txt": "", "lib/plain/b.py": ""})

    def found(namespaces):
        return {Path(path).name for path in compat.python_files(str(fresh.root / "lib"), namespaces=namespaces)}

    assert (found(False), found(True)) == ({"__init__.py"}, {"__init__.py", "b.py"})


def test_a_total_is_rounded_to_the_precision_but_never_up_to_100():
    cases = [(79.6, 80, 0), (79.6, 80, 1), (99.9, 100, 0)]
    assert [compat.is_under_threshold(*case) for case in cases] == [False, True, True]


def test_no_other_module_imports_from_inside_coverage():
    inner = re.compile(r"(from|import) coverage\.(?!exceptions\b)")
    modules = Path(nox_stages.__file__).parent.rglob("*.py")
    assert [path for path in modules if inner.search(path.read_text(encoding="utf-8"))] == [Path(compat.__file__)]
