"""coverage.py's reports are written again whenever they could differ, and need nothing of the stage's environment."""

import json
import shutil
import subprocess

import pytest

from calls import call
from nox_stages.commands.coverage import coverage_report
from nox_stages.report import rendering
from nox_stages.util.errors import StageError
from projects import CALC, PASSING, Project

pytestmark = pytest.mark.slow


def test_an_unchanged_report_is_not_written_again(make, monkeypatch):
    project = make({"tests/test_it.py": PASSING})
    project.nox("-s", "unit", "coverage-report")
    folder = project.root / "stage-results/report"

    def contents():
        paths = [*folder.glob("coverage.*"), *folder.glob("html/*"), *folder.glob("stages/*")]
        return {path: path.read_bytes() for path in paths}

    first = contents()
    project.nox("-s", "unit")
    shutil.rmtree(folder)
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(rendering, "render", None)
    coverage_report(call(project))
    assert contents() == first and len(first) > 10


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
    project.write(dict.fromkeys([".nox/stages/coverage-reports.db", ".nox/stages/source-pages.db"], "damaged" * 999))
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


# Measures `.tpl` files, whose statements are their lines that are not blank, and excludes lines that say "skip me".
PLUGIN = """
    import coverage, iniconfig

    class Reporter(coverage.FileReporter):
        def lines(self):
            return {number for number, line in enumerate(self.source().splitlines(), 1) if line and line[0] != " "}
        def translate_lines(self, lines):
            return {max(first for first in self.lines() if first <= line) for line in lines if line > 0}

    class Tracer(coverage.FileTracer):
        def __init__(self, name):
            self.source_filename = lambda: name

    class Plugin(coverage.CoveragePlugin):
        def file_tracer(self, name):
            return Tracer(name) if name.endswith(".tpl") else None
        def file_reporter(self, name):
            return Reporter(name)
        def configure(self, config):
            config.set_option("report:exclude_lines", [*config.get_option("report:exclude_lines"), "skip me"])
            config.set_option("report:precision", 3)

    def coverage_init(registry, options):
        registry.add_file_tracer(Plugin()), registry.add_configurer(Plugin())
"""
USES_TEMPLATE = """
    import os, calc
    def test_it():
        name = os.path.abspath("src/calc/page.tpl")
        exec(compile("\\n\\nA = 1\\n", name, "exec"), {})
"""


@pytest.mark.parametrize("relative", ["true", "false"])
def test_a_report_equals_the_plugins_own_without_their_environment(make, tmp_path, relative):
    files = {
        "templates.py": PLUGIN,
        "tests/test_it.py": USES_TEMPLATE,
        "src/calc/page.tpl": "first\nsecond\n continued\n\nthird\n",
        "src/calc/other.py": "A = 1  # skip me\nB = 2\nC = 3\n",
    }
    settings = f'[tool.coverage.run]\nplugins = ["templates"]\nrelative_files = {relative}\n'
    project = make(files, settings)
    project.commit()
    project.nox("-s", "unit", "coverage-report")
    python = project.root / ".nox/stages/envs/py_default/bin/python"
    command = [python, "-m", "coverage", "json", "-q", "--data-file=stage-results/report/coverage.db", "-o", "-"]
    by_hand = json.loads(subprocess.check_output(command, cwd=project.root, env=project.env, timeout=120))
    template = by_hand["files"]["src/calc/page.tpl"]
    assert (template["executed_lines"], template["missing_lines"]) == ([2], [1, 5])

    # A record of an earlier release has nothing on plugins, so they are asked in the stage's environment.
    [folder] = project.folders("unit")
    recorded, earlier = (folder / "run.json").read_bytes(), project.run("unit")
    del earlier["coverage"]["plugins"]
    (folder / "run.json").write_text(json.dumps(earlier))
    (project.root / ".nox/stages/coverage-reports.db").unlink()
    project.nox("-s", "coverage-report")
    assert (project.report()["files"], project.report()["totals"]) == (by_hand["files"], by_hand["totals"])
    assert project.run("unit") == earlier
    (folder / "run.json").write_bytes(recorded)

    clone = Project(tmp_path / "clone")
    clone.git("clone", "--quiet", str(project.root), ".")
    shutil.copytree(project.root / "stage-results/runs", clone.root / "stage-results/runs")
    clone.nox("-s", "coverage-report")
    assert not (clone.root / ".nox/stages/envs").exists()
    assert (clone.report()["files"], clone.report()["totals"]) == (by_hand["files"], by_hand["totals"])

    pyproject = clone.read("pyproject.toml")
    clone.write({"pyproject.toml": pyproject + '[tool.coverage.report]\nexclude_also = ["B = 2"]\n'})
    clone.nox("-s", "coverage-report")
    assert clone.report()["files"]["src/calc/other.py"]["excluded_lines"] == [1, 2]
    clone.write({"pyproject.toml": pyproject.replace('"templates"', '"templates", "covdefaults"')})
    assert "no record of the coverage plugins" in clone.nox("-s", "coverage-report", ok=False)


def test_a_plugin_that_coverage_disables_is_named(make):
    broken = PLUGIN.replace("return Tracer(name) if", "return 1 / 0 if")
    files = {"templates.py": broken, "tests/test_it.py": USES_TEMPLATE, "src/calc/page.tpl": "first\n"}
    project = make(files, '[tool.coverage.run]\nplugins = ["templates"]')
    project.nox("-s", "unit")
    [gap] = project.run("unit")["coverage"]["gaps"]
    assert "was measured without a plugin: Disabling plug-in 'templates.Plugin'" in gap


def test_a_secret_that_names_a_function_is_in_no_report(make):
    secret = "correcthorsebattery"
    keys = f"def {secret}():\n    return 'é'\ndef other():\n    pass\n"
    files = {"tests/test_it.py": PASSING, "src/calc/keys.py": keys}
    project = make(files, '[tool.nox-stages]\npass-env = ["MY_KEY"]\n[tool.coverage.report]\ninclude = ["src/*"]')
    project.nox("-s", "unit", "coverage-report", MY_KEY=secret)
    assert secret not in project.stored_text()
    assert project.report()["files"]["src/calc/keys.py"]["functions"].keys() == {"other", ""}
    [page] = project.root.glob("stage-results/report/html/*keys_py.html")
    assert "other" in page.read_text()
