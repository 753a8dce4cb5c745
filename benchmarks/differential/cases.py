"""One case: a suite and a mix of settings, both drawn from a seed."""

import json
import random
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from textwrap import dedent

from differential import parts
from gpu_playback import write_tool

DEPENDENCIES = ("pytest-xdist", "pytest-dependency")
_IMPORTS = "import os, unittest, calc, pytest\nfrom support import *\n"
_PYTEST = '[tool.pytest.ini_options]\npythonpath = ["tests"]\nmarkers = ["incremental", "stage_timeout", "gpus"]\n'
_PACKED = 'devices = "all"\nper-test.devices = { marker = "gpus" }'
MODES = {
    "one process": "",
    "xdist": "workers = 2",
    "ranks": 'launcher = "local"',
    "isolated files": 'isolate = "file"',
    "packed GPUs": _PACKED,
    "packed ranks": _PACKED + '\nlauncher = "local"',
}


@dataclass(frozen=True)
class Case:
    files: dict
    settings: str
    shards: int
    mix: str
    fault: str  # where it was planted, if anywhere


def _part(rng, template, name, *, retries, lists, is_faulty):
    """The part's source, and the lines that it adds to the list."""
    excuse = rng.choice(["", *["flaky"] * bool(retries), *["listed"] * lists])
    how = rng.choices(["fail", "crash", "hang"], [6, 4, 0.4])[0]
    call = f"{excuse}({name!r}, {how!r})" if excuse else "pass"
    source = dedent(template).format(
        n=name,
        scope=rng.choice(["class", "module", "session"]),
        mark="@pytest.mark.stage_timeout(5)" if excuse and how == "hang" else "",
        wobble=call,
        flake=call if excuse == "flaky" else "pass",
        fault=f"broken({rng.choices(['fail', 'crash'], [4, 1])[0]!r})" if is_faulty else "pass",
    )
    return source, [f"*::test_{name}_head"] if excuse == "listed" and "{wobble}" in template else []


def draw(seed):
    rng = random.Random(seed)
    mode, retries, lists = rng.choice(list(MODES)), rng.choice([0, 1, 1, 2]), rng.random() < 0.6
    shards, by_file, shuffled = rng.choice([1, 1, 2]), rng.random() < 0.3, rng.random() < 0.25
    keeps_order = mode != "xdist" and not shuffled
    templates = parts.TESTS | (parts.IN_FILE_ORDER if keeps_order else {})
    is_packed = mode.startswith("packed")
    templates |= parts.ON_GPUS if is_packed else {}
    kinds = rng.choices(list(templates), k=rng.randint(1, 3))
    faulty = rng.choices([None, rng.randrange(len(kinds)), "hook"], [4, 5, 1])[0]
    hook = rng.choice(list(parts.HOOKS)) if faulty == "hook" else None
    leak = "    LEAKS.append('session')\n" if hook == "finds a leak" else ""
    modules, entries = {"a": f"def test_calc():\n    calc.one()\n{leak}", "b": ""}, []
    for number, kind in enumerate(kinds):
        source, listed = _part(
            rng, templates[kind], f"p{number}", retries=retries, lists=lists, is_faulty=number == faulty
        )
        modules[rng.choice("ab")] += source
        entries += listed
    files = {f"tests/test_{name}.py": _IMPORTS + source for name, source in modules.items() if source}
    files["tests/support.py"], files["known.txt"] = parts.SUPPORT, "\n".join(entries)
    files["tests/conftest.py"] = _IMPORTS + parts.INCREMENTAL + parts.SIZES * is_packed + parts.HOOKS.get(hook, "")
    lines = [
        "[tool.nox-stages.stages.unit]",
        MODES[mode],
        f"retries = {retries}",
        'known-failures = "known.txt"',
        f'shard-by = "{"file" if by_file else "test"}"',
        f"random-order = {json.dumps(shuffled)}",
        'coverage = "off"' if rng.random() < 0.8 else "",
    ]
    used = {"retries": retries, "list": entries, "shards": shards > 1, "random order": shuffled}
    mix = ", ".join([mode, *(name for name, is_used in used.items() if is_used)])
    fault = f"a hook that {hook}" if hook else "" if faulty is None else kinds[faulty]
    return Case(files, _PYTEST + "\n".join(lines) + "\n", shards, mix, fault)


def _function_of(test):
    return test.partition("[")[0]


def judge(project, seed):
    """Returns the case, whether plain pytest passed, and what is wrong with the result of the stage."""
    case = draw(seed)
    project.clear()
    project.make(case.files, case.settings, DEPENDENCIES)
    tools = write_tool(project.root.parent / f"{project.root.name}-gpus", gpus=4, links=[(0, 1), (2, 3)]).parent
    on_gpus = {"PATH": f"{tools}:{project.env['PATH']}", "NOX_STAGES_LEASES": str(tools)}
    calls = [["-s", "unit", "--", f"--stage-seed={seed}"]]
    if case.shards > 1:
        calls = [[*calls[0], f"--stage-shard={n + 1}/{case.shards}"] for n in range(case.shards)]
        calls.append(["-s", "coverage-combine"])
    output, is_green = "", True
    for words in calls:
        nox = project.start(*words, **on_gpus)
        is_green &= nox.process.wait(600) == 0
        output += nox.output
    [python] = project.root.glob(".nox/stages/envs/*/bin/python")
    env = project.env | {"REFERENCE": "1", "NOX_STAGES_JOB": "", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    command = [python, "-m", "pytest", "-v", "-p", "no:xdist"]
    plain = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True, timeout=600, check=False)
    is_sound = plain.returncode == 0
    theirs = Counter(map(_function_of, re.findall(r"(?m)^(tests/\S+) PASSED", plain.stdout)))
    records = [json.loads((folder / "run.json").read_text()) for folder in project.folders("unit")]
    tests = [test for record in records for test in record["tests"]]
    ours = Counter(_function_of(test["id"]) for test in tests if test["outcome"] in ("passed", "flaky"))
    wrong = ""
    if not theirs and is_sound:
        wrong = "plain pytest ran nothing"
    elif "raised exception" in output or "the supervisor exited" in output:
        wrong = "a traceback"
    elif is_green != is_sound:
        wrong = "a false green" if is_green else "a sound suite is red"
    elif is_green and ours != theirs:
        wrong = f"other tests passed: {dict((ours - theirs) + (theirs - ours))}"
    return case, is_sound, wrong and f"{wrong} (seed {seed}; {case.mix}; fault: {case.fault or 'none'})\n{output}"
