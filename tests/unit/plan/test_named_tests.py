from nox_stages.commands.configuration import load_project
from nox_stages.plan import named_tests

SETTINGS = """
    [tool.nox-stages.stages.unit]
    tests = ["tests/{matrix.part}"]
    matrix.part = ["a", "b", "c"]
    default = false
    matrix.include = [{ part = "a", default = true }]
"""


def test_each_named_path_brings_a_variant_that_holds_it(here):
    here.make({f"tests/{part}/test_{part}.py": "" for part in "abc"}, SETTINGS)
    variants = named_tests.variants_for(load_project(here.root), "unit", ["tests/a", "tests/b/test_b.py"])
    assert [dict(variant.matrix)["part"] for variant in variants] == ["a", "b"]
