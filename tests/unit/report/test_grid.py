from calls import call, record
from nox_stages.report import grid, summary
from nox_stages.report.builder import ReportBuilder
from nox_stages.report.inspection import inspect
from nox_stages.results import store

SETTINGS = """
    [tool.nox-stages]
    python = ["3.11", "3.12"]
    matrix.torch = ["2.5", "2.6", "2.7", "2.8", "<9>"]
    matrix.exclude = [{ python = "3.12", torch = "2.5" }]
"""


def test_a_large_matrix_is_a_grid(here):
    invocation = call(here.make({"tests/test_it.py": ""}, SETTINGS))
    project = invocation.project
    for number, variant in enumerate(project.settings.variants("unit")[:-1]):
        status = "failed" if number == 0 else "passed"
        inputs = {"python": variant.python, "matrix": dict(variant.matrix)}
        run = record(id=f"unit_py{number}", inputs=inputs, status=status, outcomes={"t": status}, narrowed=number == 1)
        store.write(store.runs_folder(project) / run.id, run)
    inspection = inspect(project)
    grids = grid.grids(project, inspection)
    table = summary.grid_section(grids[0]).table
    assert table.header == ["python", "torch 2.5", "2.6", "2.7", "2.8", "<9>"]
    assert table.rows == [
        ["3.11", "failed", "passed (narrowed)", "passed", "passed", "passed"],
        ["3.12", "", "passed", "passed", "passed", "not run"],
    ]
    lines = summary.tests_by_stage(inspection, grids, []).table.rows
    assert [line[1:4] for line in lines] == [["7 runs of the grid", "passed", "7"], ["unit_py0", "failed", ""]]
    ReportBuilder(invocation, inspection, None).publish()
    page = here.read("stage-results/report/index.html")
    assert "<th>&lt;9&gt;" in page and page.count("/run.json") == 8 + 8 + 1  # cells, rows for the logs, the failure
