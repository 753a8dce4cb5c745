"""index.html and its source pages."""

import html
import json
import os
import re
import shlex
import subprocess
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest

import machine
from nox_stages.plan.run_id import RunId
from nox_stages.results import record
from nox_stages.results.record import Attempt, FailureDetail, Problem
from nox_stages.util.errors import StageError

MARKUP = "<script>document.title = 'run'</script><img src=x>|*a*"
TWO_RANKS = "[rank 1] failed: ValueError\nE   ValueError\n\n[ranks 0, 2-3] was stopped\nStack (most recent call last):"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data.strip())


def failing(test, message="boom", text="", outcome="failed", **attempt):
    attempts = (Attempt(launch=1, outcome="failed", duration=1, message=message, text=text, **attempt),)
    return record.TestResult(id=test, outcome=outcome, duration=1, message=message, attempts=attempts)


def commands(checkout):
    return [shlex.split(text) for text in Page(checkout.page).texts if text.startswith("nox -s ")]


def test_failures_come_with_ranks_logs_and_commands(checkout):
    tests = [
        failing("t.py::test_a[it's $HOME]", text=TWO_RANKS, rank=1),
        failing("t.py::test_b@group", outcome="flaky"),
        failing("t.py::test_c", outcome="known-failure", known="known.txt:3"),
        record.TestResult(id="t.py::test_slow", outcome="passed", duration=300),
    ]
    session = "unit(python='3.11')"
    folder = checkout.store("unit_py3_on-a #1", tests=tests, status="failed", session=session, inputs={"label": "a #1"})
    for name in ("failures", "rank-0", "rank-1"):
        (folder / f"logs/{name}.log").touch()
    checkout.publish()
    page = Page(checkout.page)
    assert {"Tests failed", "rank 1", "ranks 0, 2-3", "E   ValueError", "Listed as known: known.txt:3"} < {*page.texts}
    assert "The retry passed" in page.texts
    assert ["nox", "-s", "flaky", "--", "t.py::test_b", "--stage-label", "a #1"] in commands(checkout)
    assert commands(checkout)[0] == ["nox", "-s", session, "--", tests[0].id, "--stage-label", "a #1"]
    assert page.texts[page.texts.index("Logs") + 1 :][:3] == ["failures.log", "rank-1.log", "rank-0.log"]
    assert page.texts[page.texts.index("Slowest tests") + 1 :][:2] == ["5 min", "t.py::test_slow"]
    for link in page.links:
        assert link.startswith(("#", "data:")) or (checkout.root / "stage-results/report" / unquote(link)).is_file()


def test_failures_that_no_test_id_would_repeat(checkout):
    checkout.settings('[tool.nox-stages.stages.lint]\ncommand = ["ruff"]')
    checkout.store("unit_py3", status="failed", reason="it broke", problems=(Problem("it broke", "the details"),))
    checkout.store("e2e_py3", status="failed", tests=[failing("t.py::test_a")], overridden=True)
    checkout.store("lint_py3", status="failed", tests=[failing("ruff")])
    checkout.publish()
    assert commands(checkout) == [
        ["nox", "-s", "unit"],
        ["nox", "-s", "replay", "--", "stage-results/runs/e2e_py3", "--stage-failed"],
        ["nox", "-s", "lint"],
    ]
    assert "the details" in checkout.page


def test_source_shows_the_stages_of_each_line(checkout):
    name = "src/calc/old.py"
    (checkout.root / name).write_bytes(b"# coding: latin-1\r\n\x0c\r\nA = '\xe9<b>'\r\nB = 2\r\nC = 3\r\n")
    checkout.store("unit_py3", {name: [3]})
    checkout.store("e2e_py3", {name: [3, 4]})
    checkout.publish()
    [link] = [link for link in Page(checkout.page).links if link.startswith("source/")]
    texts = Page(checkout.read(f"stage-results/report/{link}")).texts
    assert texts[-10:] == ["3", "unit", "e2e", "A = 'é<b>'", "4", "e2e", "B = 2", "5", "not executed", "C = 3"]


def test_a_traceback_is_shown_once_and_opens_at_the_line_that_raised(checkout):
    def on_rank(rank):
        text = "    source\n" * 100 + f"E   KeyError: {rank}\n\nm.py:7: KeyError\n--- Captured stdout call ---\nnoise"
        return FailureDetail(text, (rank,), f"failed: KeyError: {rank}")

    test = failing("t.py::test_a", "rank 0: KeyError: 0", "text", rank=0, details=(on_rank(0), on_rank(1)))
    retried = record.TestResult(
        id=test.id, outcome="failed", duration=1, message=test.message, attempts=test.attempts * 2
    )
    checkout.store(tests=[retried], status="failed", id_parts=RunId("unit", "3"))
    checkout.publish()
    texts = Page(checkout.page).texts
    assert texts.count("E   KeyError: 0") == 1
    folds = ["88 earlier lines", "Captured output", "The same error, from the same place", "Captured output"]
    assert [text for text in texts if text in folds] == folds
    assert "Attempt 1 failed, attempt 2 failed." in texts


def test_every_run_links_to_its_logs_and_a_missed_threshold_is_the_headline(checkout):
    checkout.settings("[tool.nox-stages]\nreport.fail-under = 99")
    (checkout.store() / "logs/output.log").touch()
    with pytest.raises(StageError, match="under the threshold"):
        checkout.publish()
    assert "<h1>Coverage is under the threshold</h1>" in checkout.page
    assert "../runs/unit_py3/logs/output.log" in Page(checkout.page).links


def test_every_test_that_ran_nowhere_is_named(checkout):
    left_out = tuple(f"tests/test_it.py::test_left_out_{n}" for n in range(2000))
    checkout.store(census=record.Census(files=("tests/test_it.py", "tests/e2e/test_all.py"), deselected=left_out))
    checkout.store("e2e_py3", census=record.Census())
    checkout.publish()
    texts = Page(checkout.page).texts
    assert texts[texts.index("ran nowhere") - 1] == "2000 tests"
    assert "\n".join(sorted(left_out)) in texts and "unselected (2000)" in texts


def test_the_collectives_are_not_folded_away_with_a_long_stack(checkout):
    stack = "Stack (most recent call last):" + '\n  File "t.py", line 1, in f' * 50
    checkout.store(tests=[failing("t.py::test_a", "late", f"Collectives: rank 0 waits.\n{stack}")], status="failed")
    checkout.publish()
    assert "<p><b>Collectives: rank 0 waits.</b></p>" in checkout.page


def test_size_has_a_bound(checkout):
    tests = [failing(f"t.py::test_{n}", text="x" * (20_000 if n < 300 else 10)) for n in range(20_000)]
    checkout.store(tests=tests, status="failed")
    checkout.publish()
    assert len(checkout.page) < 4_000_000
    assert "And 19500 more causes" in checkout.page
    assert len(checkout.summary) < 10_000


# Uses the report as a reader would, in frames of the two widths, and writes down what it sees.
VISITOR = """
<iframe src="index.html" width="1280" height="800"></iframe>
<iframe src="index.html" width="390" height="800"></iframe>
<iframe src="SOURCE" width="390" height="800"></iframe>
<script>onload = () => {
  const [wide, narrow, source] = [0, 1, 2].map((number) => frames[number].document);
  const all = (page, selector) => [...page.querySelectorAll(selector)];
  const rows = () => all(wide, "#rows tr").map((row) => [...row.cells].map((cell) => cell.innerText));
  const enter = (id, value) => {
    Object.assign(wide.getElementById(id), { value }).dispatchEvent(new Event("input"));
    return rows();
  };
  const seen = { title: wide.title, rowsAtFirst: rows().length };
  const lines = all(wide, "#failures summary .message");
  seen.onFirstScreen = lines.filter((line) => line.getBoundingClientRect().bottom < 800).map((line) => line.innerText);
  seen.byName = enter("words", "TEST_fine[1999]");
  seen.byReason = enter("words", "8 gpus");
  seen.markup = enter("words", "test_markup");
  seen.tags = all(wide, "main script, img").length;
  wide.querySelector("#rows a").click();
  const command = wide.querySelector(".cause[open] .command");
  command.focus();
  seen.command = [command.innerText, wide.activeElement === command];
  enter("words", "");
  seen.byOutcome = enter("outcome", "not-run");
  wide.querySelector("[data-cause]").click();
  seen.ofCause = wide.getElementById("count").innerText;
  seen.links = all(wide, "a").filter((link) => link.protocol !== "file:").map((link) => link.href);
  all(narrow, "details").forEach((details) => (details.open = true));
  seen.overflows = [narrow, source].map((page) => page.documentElement.scrollWidth > 390);
  seen.tallestName = Math.max(...[narrow, source].flatMap((page) => all(page, ".name")).map((n) => n.offsetHeight));
  seen.sourceStarts = source.querySelector("#L1 td:last-child").getBoundingClientRect().left;
  document.body.textContent = "seen " + JSON.stringify(seen);
}</script>
"""


def visit(checkout, profile):
    report = checkout.root / "stage-results/report"
    [source] = report.glob("source/*.html")
    (report / "visitor.html").write_text(VISITOR.replace("SOURCE", f"source/{source.name}"))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    address = (report / "visitor.html").as_uri()
    command = [machine.program("chromium"), *flags.split(), f"--user-data-dir={profile}", address]
    dump = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True).stdout
    return json.loads(html.unescape(re.search(r"<body>seen (.*)</body>", dump, re.DOTALL)[1]))


def test_a_red_run_in_a_browser(checkout, tmp_path):
    def result(test, outcome, message=""):
        return record.TestResult(id=f"t.py::{test}", outcome=outcome, duration=143, message=message)

    markup = f"t.py::test_markup[a  b{MARKUP}]"
    tests = [
        *(failing(f"t.py::test_many[{n}]", f"ValueError: at {n}", "source\n" * 50) for n in range(300)),
        failing("t.py::test_big", "RuntimeError: CUDA out of memory"),
        failing(markup, MARKUP, f"[rank 0] {MARKUP}\n\x1b[31m\0</pre>{MARKUP}"),
        failing("t.py::test_old", outcome="known-failure", known="see https://bugs.invalid/1 javascript:f() (k:1)"),
        *(result(f"test_fine[{n}]", "passed") for n in range(2000)),
        result("test_eight", "skipped", "needs 8 GPUs"),
        result("test_last", "not-run"),
    ]
    checkout.store(tests=tests, status="failed", leftovers=(MARKUP,), measured={"gaps": (MARKUP,)})
    checkout.store("e2e_py3", tests=[result("test_fine[1999]", "xfailed", "too slow")])
    checkout.publish()
    assert "<" not in checkout.summary
    assert "\\|\\*a\\*" in checkout.summary
    assert f"\\x00</pre>{MARKUP}" in "".join(Page(checkout.page).texts)

    seen = visit(checkout, tmp_path / "profile")
    assert (seen["title"], seen["tags"]) == ("calc: Tests failed, coverage 50.0%", 0)
    assert seen["onFirstScreen"] == ["ValueError: at 0", "RuntimeError: CUDA out of memory", MARKUP]
    assert seen["rowsAtFirst"] == 10
    assert seen["byName"] == [
        ["passed", "t.py::test_fine[1999]", "unit_py3", "2 min 23 s", ""],
        ["xfailed", "t.py::test_fine[1999]", "e2e_py3", "2 min 23 s", "too slow"],
    ]
    assert [row[1] for row in seen["byReason"] + seen["byOutcome"]] == ["t.py::test_eight", "t.py::test_last"]
    assert seen["markup"] == [["failed", markup, "unit_py3", "1.00 s", MARKUP]]
    assert (shlex.split(seen["command"][0])[-1], seen["command"][1]) == (markup, True)
    assert seen["ofCause"] == "10 of 300 results"
    assert seen["links"] == ["https://bugs.invalid/1"]
    assert seen["overflows"] == [False, False]
    assert seen["tallestName"] < 50 and seen["sourceStarts"] < 80
