"""The settings that a process is measured under, and what it saves. coverage.py reads them, and is not started."""

import json
import os
import sys
from types import SimpleNamespace

import coverage
import pytest

from nox_stages_agent.protocol.job import CoverageSettings
from nox_stages_agent.runtime import meter


class Unstarted:
    """In place of `Measurement`."""

    has_trace_function = False

    def __init__(self, config_file, data, on_warning):
        self.coverage = coverage.Coverage(data_file=None, config_file=config_file or True)
        self.data, self.warn, self.searches = data, on_warning, 0

    def start(self):
        pass

    also_trace = report_lines_after_each_flush = flush = lambda *args: None

    def save(self, *, with_unexecuted_files):
        self.searches += with_unexecuted_files


@pytest.fixture
def measured(tmp_path, monkeypatch):
    """Makes a meter for a project with the package src/calc, of which site/calc is the installed copy."""
    root, made = tmp_path / "project", []
    for folder in (root / "src/calc/sub", root / "space", tmp_path / "site/calc/sub", tmp_path / "launch"):
        folder.mkdir(parents=True)
    (root / "src/calc/__init__.py").touch()
    (root / "src/single.py").touch()
    monkeypatch.setattr(meter, "Measurement", lambda *args: made.append(Unstarted(*args)) or made[-1])
    monkeypatch.setattr(meter.trace_sharing, "complete_extension", lambda *args: None)

    def make(run="", copies=(), usage=None, **fields):
        (root / ".coveragerc").write_text(f"[run]\n{run}")
        pairs = [[str(root / "src" / name), str(tmp_path / "site" / name)] for name in copies]
        settings = CoverageSettings(str(root), None, None, [], ["src/calc"], pairs, False)._replace(**fields)
        gaps = []
        own = meter.Meter(str(tmp_path / "launch"), settings, None, usage, gaps.append)

        def option(name):
            value = made[-1].coverage.get_option(name if ":" in name else f"run:{name}")
            return [entry.replace(str(tmp_path), "") for entry in value] if isinstance(value, list) else value

        def save(finishing=False):
            written = []
            own.save(finishing, written.append)
            return json.loads(*written)

        return SimpleNamespace(meter=own, measurement=made[-1], option=option, save=save, gaps=gaps)

    return make


@pytest.mark.parametrize(
    ("run", "fields", "source"),
    [
        ("", {}, ["src/calc"]),
        ("source = space", {}, ["space"]),
        ("include = src/*", {}, None),
        ("source_pkgs = calc", {}, None),
        ("source = space\nsource_pkgs = calc", {"source": ["src"]}, ["src"]),
    ],
)
def test_the_stages_source_comes_first_then_the_projects_and_then_the_fallback(measured, run, fields, source):
    option = measured(run, **fields).option
    assert option("source") == source
    assert not (fields and option("source_pkgs"))


@pytest.mark.parametrize(("fallback", "expected"), [("space", True), ("src/calc", False), (".", False)])
def test_a_fallback_without_an_init_file_is_a_namespace_package(measured, fallback, expected):
    assert measured(fallback_source=[fallback]).option("report:include_namespace_packages") == expected


@pytest.mark.parametrize(
    ("run", "copy", "added"),
    [
        ("source = src", "calc", ["/site/calc"]),
        ("source = src/calc", "calc", ["/site/calc"]),
        ("source = src/calc/sub", "calc", ["/site/calc/sub"]),
        ("source = src", "single.py", ["single"]),
        ("source = space", "calc", []),
    ],
)
def test_an_installed_copy_is_measured_as_far_as_its_original_is(measured, run, copy, added):
    assert measured(run, [copy]).option("source")[1:] == added


@pytest.mark.parametrize(
    ("pattern", "added"), [("src/*", ["/site/calc/*"]), ("src/calc/sub/*", ["/site/calc/sub/*"]), ("space/*", [])]
)
def test_include_is_extended_to_the_installed_copy(measured, pattern, added):
    assert measured(f"include = {pattern}", ["calc"]).option("include")[1:] == added


def test_omit_cannot_leave_out_the_whole_installed_copy(measured):
    assert measured("omit = */site/*, */sub/*", ["calc"]).option("omit") == ["*/sub/*"]


def test_coverage_py_follows_no_children_itself(measured):
    option = measured("branch = true\nsigterm = true\nconcurrency = multiprocessing, thread", branch=False).option
    assert [option(name) for name in ("branch", "sigterm", "concurrency")] == [False, False, ["thread"]]


@pytest.mark.parametrize(
    ("version", "run", "core"),
    [
        ((3, 11), "", None),
        ((3, 12), "", "sysmon"),
        ((3, 13), "branch = true", None),
        ((3, 14), "branch = true", "sysmon"),
        ((3, 14), "dynamic_context = test_function", None),
        ((3, 14), "concurrency = gevent", None),
        ((3, 14), "core = ctrace", "ctrace"),
    ],
)
def test_monitoring_is_chosen_only_where_it_can_measure_all_that_is_asked(measured, monkeypatch, version, run, core):
    monkeypatch.setattr(meter, "sys", SimpleNamespace(version_info=version, path=[], gettrace=sys.gettrace))
    assert measured(run).option("core") == core


@pytest.mark.parametrize("run", ["branch = true", "branch = perhaps"])
def test_the_process_is_left_as_it_was_also_when_the_settings_are_wrong(measured, monkeypatch, run):
    monkeypatch.setenv("COVERAGE_RCFILE", "a test's own")
    before = os.getcwd(), list(sys.path), dict(os.environ)
    if "perhaps" in run:
        with pytest.raises(coverage.CoverageException, match="perhaps"):
            measured(run)
    else:
        assert measured(run).option("branch")
    assert (os.getcwd(), sys.path, dict(os.environ)) == before


def test_each_save_has_what_is_new_and_a_failed_one_loses_nothing(measured):
    process = measured()
    data = process.measurement.data
    data.set_context("a test")
    data.add_lines({"a.py": {1}})
    data.add_file_tracers({"b.html": "plugin"})
    data.touch_files(["b.html", "c.py"])
    with pytest.raises(OSError):
        process.meter.save(False, lambda text: os.write(-1, b""))
    files = {"b.html": "plugin", "c.py": ""}
    assert process.save() == {"branch": False, "executed": [["a test", {"a.py": [1]}]], "files": files}
    assert process.save() == {"branch": False, "executed": [], "files": {}}


def test_what_is_measured_during_a_save_is_in_the_next(measured):
    process = measured()
    data = process.measurement.data

    def write(text):
        data.add_lines({"b.html": {2}})
        data.add_file_tracers({"b.html": "plugin"})

    process.meter.save(False, write)
    assert process.save() == {"branch": False, "executed": [["", {"b.html": [2]}]], "files": {"b.html": "plugin"}}


def test_files_that_never_ran_are_looked_for_at_the_end_and_again_only_after_news(measured):
    process, searches = measured(), []
    for finishing, lines in [(False, {}), (True, {}), (True, {}), (True, {"a.py": {1}})]:
        process.measurement.data.add_lines(lines)
        process.save(finishing)
        searches.append(process.measurement.searches)
    assert searches == [0, 1, 1, 2]


def test_a_recording_sees_every_line_and_the_coverage_each_measured_line_once(measured):
    seen = []
    process = measured(usage=SimpleNamespace(add_executed=seen.append, unmeasured={"test_a.py"}))
    reports = [{"a.py": {1}, "test_a.py": {1}}, {"a.py": {1}}, {"a.py": {1, 2}}]
    for lines in reports:
        process.measurement.data.add_lines(lines)
    assert seen == reports
    assert process.save()["executed"] == [["", {"a.py": [1]}], ["", {"a.py": [2]}]]


def test_only_a_plugins_failure_is_a_gap(measured):
    process = measured()
    process.measurement.warn("No data was collected.")
    process.measurement.warn("Disabling plug-in 'x' due to an exception:\nTraceback")
    assert process.gaps == ["was measured without a plugin: Disabling plug-in 'x' due to an exception"]
