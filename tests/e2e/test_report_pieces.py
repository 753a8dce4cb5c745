"""Reports that are put together from kept parts equal those that coverage.py writes by itself."""

import json
import re
import subprocess
import sys

import pytest

from calls import call
from installed import uv
from nox_stages.commands.coverage import coverage_report
from nox_stages.report import rendering
from nox_stages.util.errors import StageError
from nox_stages_agent.tools import render
from projects import CALC, PASSING

FILES = {
    "pkg/__init__.py": "",
    "pkg/a.py": CALC + "class Näme:\n    def method(self):\n        return '<&>\\0'\nclamp(1)\n",
    "pkg/whole.py": "x = 1\n",
    "pkg/sub/b.py": CALC + "one()\nclamp(-1)\n",
    "pkg/left_out.py": "x = 1\n",
    "main.py": "import pkg.a, pkg.whole, pkg.sub.b, pkg.left_out\n",
}
SETTINGS = {
    "lines": "[run]\nsource = pkg\n",
    "branches": "[run]\nbranch = true\nrelative_files = true\n[report]\nskip_covered = true\nskip_empty = true\n"
    "precision = 2\nomit = */left_out.py\n"
    "[json]\npretty_print = true\nshow_contexts = true\n[xml]\npackage_depth = 1\n",
}
TIMES = re.compile(r'"timestamp": "[^"]*"|timestamp="\d+"|created at [^<\n]*')


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "status.json")
    return {path.name: TIMES.sub("", path.read_text(errors="replace")) for path in paths}


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("release", ["==7.10.6", "~={}.{}.0".format(*render.NEWEST_KNOWN)])
def test_with_the_oldest_and_the_newest_known_coverage(fresh, release, settings):
    root, python = fresh.write({**FILES, ".coveragerc": settings}).root, fresh.root.parent / "env/bin/python"
    uv("venv", "--no-project", f"--python={sys.executable}", python.parents[1])
    uv("pip", "install", f"--python={python}", f"coverage{release}")

    def run(*args):
        return subprocess.check_output([python, *args], cwd=root, env=fresh.env, text=True, timeout=120)

    for number, edit in enumerate([{}, {}, {"pkg/a.py": FILES["pkg/a.py"] + "two()\n"}]):
        fresh.write(edit)
        run("-m", "coverage", "run", "main.py")
        ours, theirs = root / f"ours-{number}", root / f"theirs-{number}"
        outputs = {"json": "c.json", "xml": "c.xml", "html": "html"}
        for kind, name in outputs.items():
            run("-m", "coverage", kind, "-d" if kind == "html" else "-o", theirs / name)
        digests = {str(name): fresh.read(name) for one in FILES for name in (one, root.resolve() / one)}
        paths = {kind: str(ours / name) for kind, name in outputs.items()}
        report = {"data": ".coverage", "digests": digests, "outputs": paths, "optional": False}
        request = {"config_file": None, "patterns": {}, "reports": [report], "masked": {}, "pieces": "pieces.db"}
        fresh.write({"request.json": json.dumps(request)})
        assert json.loads(run(render.__file__, "request.json"))["error"] == ""
        assert contents(ours) == contents(theirs)
    assert (root / "pieces.db").stat().st_size > 20_000


def test_a_report_follows_new_data_new_settings_and_a_damaged_store(make):
    project = make({"tests/test_it.py": PASSING})

    def missing():
        project.nox("-s", "coverage-report")
        [page] = project.root.glob("stage-results/report/source/*.html")
        count = project.report()["totals"]["missing_lines"]
        assert page.read_text().count("<em>not executed") == count
        assert project.read("stage-results/report/coverage.xml").count('hits="0"') == count
        return count

    project.nox("-s", "unit")
    assert missing() == 7
    project.write({"tests/test_it.py": PASSING + "    calc.two()\n"}).nox("-s", "unit")
    assert missing() == 6
    project.write({".coveragerc": "[report]\nexclude_also = def clamp\n"})
    assert missing() == 3
    project.write(dict.fromkeys([".nox/stages/coverage-pieces.db", ".nox/stages/source-pages.db"], "damaged" * 999))
    assert missing() == 3


def test_a_save_during_the_report_leaves_no_wrong_part(make, monkeypatch):
    project = make({"tests/test_it.py": PASSING})
    project.nox("-s", "unit")
    real = rendering.render

    def saving(*args):
        project.write({"src/calc/__init__.py": "def one():\n    return 1\n"})
        return real(*args)

    monkeypatch.chdir(project.root)
    monkeypatch.setattr(rendering, "render", saving)
    with pytest.raises(StageError, match="changed while the report was being written"):
        coverage_report(call(project))
    project.write({"src/calc/__init__.py": CALC}).nox("-s", "coverage-report")
    assert project.report()["totals"]["num_statements"] == 14
