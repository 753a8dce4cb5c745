"""A suite with a planted spoiler, drawn from a seed."""

import random
from dataclasses import dataclass

DEPENDENCIES = ("pytest-xdist", "pytest-randomly", "pytest-random-order")
# The stage's settings, and pytest's own options.
MODES = {
    "one process": ("", "-p no:randomly"),
    "xdist": ("workers = 2", "-p no:randomly"),
    "random-order = true": ("random-order = true", "-p no:randomly"),
    "ranks": ('launcher = "local"', "-p no:randomly"),
    "pytest-randomly": ("", ""),
    "xdist and pytest-random-order": ("workers = 2", "-p no:randomly --random-order"),
    "lanes": ("per-test.parallel = 2", "-p no:randomly"),
}
SHAPES = ("one test", "one test", "a cleaner between", "an import", "two together")
# How each kind of state is spoiled, cleaned and seen to be clean. {n} tells two pieces of it apart.
STATES = {
    "global": ("calc.FLAGS.add({n})", "calc.FLAGS.clear()", "{n} not in calc.FLAGS"),
    "variable": ("os.environ['MODE_{n}'] = 'x'", "os.environ.pop('MODE_{n}', 0)", "'MODE_{n}' not in os.environ"),
    "patch": ("calc.get_{n} = int", "calc.get_{n} = calc.one", "calc.get_{n}() == 1"),
    "cache": ("calc.cached({n}).append(0)", "calc.cached.cache_clear()", "not calc.cached({n})"),
    "module": ("sys.modules['m{n}'] = sys", "sys.modules.pop('m{n}', 0)", "'m{n}' not in sys.modules"),
    "logger": ("getLogger('l{n}').setLevel(50)", "getLogger('l{n}').setLevel(0)", "getLogger('l{n}').level == 0"),
}
CALC = """
import functools
FLAGS = set()
def one(): return 1
get_1 = get_2 = one
@functools.cache
def cached(n): return []
"""
# Counts the launches that run tests, apart from the product's own count.
CONFTEST = """
import os
def pytest_sessionfinish(session):
    if session.testscollected and os.environ.get("RANK", "0") == "0" and not hasattr(session.config, "workerinput"):
        with open(session.config.rootpath / ".nox/launches", "a") as file:
            file.write("x")
"""
_IMPORTS = "import os, sys, calc\nfrom logging import getLogger\n"
_VICTIMS = 4  # so that one is likely to follow the spoiler in its process, whatever the order


@dataclass(frozen=True)
class Suite:
    mode: str
    shape: str
    state: str
    files: dict
    settings: str
    victims: list
    answers: list  # each is a set of ids that spoils the victims, and from which none can be left out


def draw(seed, attempt):
    """The seed alone decides the mode and the shape, so that 35 seeds in a row have every pair of them."""
    rng = random.Random(f"{seed} {attempt}")
    mode, shape = list(MODES)[seed % len(MODES)], SHAPES[seed % len(SHAPES)]
    state = rng.choice(list(STATES))
    spoil, clean, is_clean = STATES[state]
    size, file_count = rng.choice([20, 50, 100, 200, 400]), rng.randint(3, 8)
    ids = [f"tests/test_{n * file_count // size}.py::test_{n:03}" for n in range(size)]
    bodies = dict.fromkeys(ids, "assert calc.one() == 1")
    first, second, third, *victims = (ids[n] for n in sorted(rng.sample(range(size), 3 + _VICTIMS)))
    files = {test.partition("::")[0]: _IMPORTS for test in ids}
    check = f"assert {is_clean.format(n=1)}"
    if shape == "one test":
        bodies[second], answers = spoil.format(n=1), [{second}]
    elif shape == "a cleaner between":
        bodies[first] = bodies[third] = spoil.format(n=1)
        bodies[second], answers = clean.format(n=1), [{first}, {third}]
    elif shape == "two together":
        bodies[first], bodies[third], answers = spoil.format(n=1), spoil.format(n=2), [{first, third}]
        check += f" or {is_clean.format(n=2)}"
    else:
        file = rng.choice(list(files))
        files[file] += spoil.format(n=1) + "\n"
        victims, answers = rng.sample([test for test in ids if not test.startswith(file)], _VICTIMS), [{file}]
    # With ranks, only the second one sees the damage.
    bodies |= dict.fromkeys(victims, f"if os.environ.get('RANK') != '0': {check}")
    for test, body in bodies.items():
        file, _, name = test.partition("::")
        files[file] += f"def {name}():\n    {body}\n"
    stage, options = MODES[mode]
    settings = (
        f'[tool.pytest.ini_options]\naddopts = "{options}"\n'
        f'[tool.nox-stages.stages.unit]\ncoverage = "off"\nretries = {rng.choice([0, 1])}\n{stage}\n'
    )
    files |= {"src/calc/__init__.py": CALC, "tests/conftest.py": CONFTEST}
    return Suite(mode, shape, state, files, settings, victims, answers)
