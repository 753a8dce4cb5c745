"""Reading a test's needs, from items that a real pytest has collected."""

import pytest

from nox_stages_agent.plugin import needs
from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.needs import Declaration, Declarations

DECLARED = Declaration(parameter="size", marker="gpus", argument="count", attribute="world_size", default=7)


class Collector:
    def pytest_collection_finish(self, session):
        self.items = session.items


def collect(folder, source):
    path = folder / f"test_{folder.name}.py"
    path.write_text(f"import pytest\ngpus = pytest.mark.gpus\n{source}")
    options = [
        "--collect-only",
        "-qqq",
        "--import-mode=importlib",
        "-c",
        str(folder / "none.ini"),
        "-o",
        "markers=gpus",
    ]
    (folder / "none.ini").touch()
    pytest.main([*options, "-p", "no:cacheprovider", str(path)], plugins=[collector := Collector()])
    return collector.items


def read(item, declarations, *, lockstep=False):
    return needs.add_to(CollectedTest(item.name), item, declarations, lockstep=lockstep)


def test_each_way_to_declare_a_count(tmp_path):
    source = """
@gpus(1)
def test_first_argument(): pass
@gpus("nccl", count=2)
def test_keyword(): pass
@gpus([1, 3, 2])
def test_list(): pass
@gpus(9)
@pytest.mark.parametrize("size", [4])
def test_parameter(size): pass
@gpus(9)
@pytest.mark.parametrize("case", [pytest.param("a", marks=gpus(5))])
def test_marked_case(case): pass
class TestClass:
    @property
    def world_size(self): return 6
    def test_property(self): pass
@pytest.fixture
def world_size(): return 9
@gpus
def test_default(): pass
"""
    found = [read(item, Declarations(DECLARED)).devices for item in collect(tmp_path, source)]
    assert found == [1, 2, 3, 4, 5, 6, 7]


def test_a_value_that_is_no_count_names_the_test(tmp_path):
    values = ['"2"', "True", "-1", "1.5", "[]", '[1, "x"]', "0", "[1, 2]"]
    items = collect(tmp_path, "".join(f"@gpus({value})\ndef test_{n}(): pass\n" for n, value in enumerate(values)))
    assert len(items) == len(values)
    for item in items:
        with pytest.raises(needs.NotACountError, match=f"{item.name} gives `per-test.world-size` the"):
            read(item, Declarations(ranks=DECLARED), lockstep=True)
