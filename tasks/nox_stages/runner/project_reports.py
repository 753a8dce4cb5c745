"""The reports that the project's own pytest options ask for, where no single pytest has seen the whole run."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from nox_stages.environments.context import StageContext
from nox_stages.results import junit
from nox_stages.results.record import Run
from nox_stages.results.redaction import redacted
from nox_stages.runner.recorder import Recorder
from nox_stages.util import files
from nox_stages_agent.protocol.launch_files import JUNIT_FILE, folder_of

_OUTPUT = ("system-out", "system-err")


def _suites(copies: list[Path]) -> list[Element]:
    suites: list[Element] = []
    for copy in copies:
        try:
            suites += ElementTree.parse(copy).iter("testsuite")
        except (OSError, ElementTree.ParseError):  # its launch was stopped
            continue
    return suites


def complete(context: StageContext, run: Run, recorder: Recorder, work: Path) -> list[str]:
    """Make the `--junitxml` file whole. Returns the options whose reports stay partial."""
    has_crashed = any(attempt.outcome in ("crashed", "timeout") for test in run.tests for attempt in test.attempts)
    is_split, options = recorder.launches > 1 or context.plan.ranks or has_crashed, recorder.options
    path = context.place.outside(options.junit) if options.junit else None
    if path and (is_split or run.problems):
        copies = [Path(folder_of(str(work), n + 1), JUNIT_FILE) for n in range(recorder.launches)]
        _rewrite(path, redacted(run, context.plan.redactor()), copies, options.junit_prefix)
    return [*options.other_reports, *(["--junitxml"] if options.junit and not path else [])] if is_split else []


def _rewrite(path: Path, run: Run, copies: list[Path], prefix: str | None) -> None:
    """The outcomes are the run's. Names, attributes and captured output are kept from each launch's `copies`."""
    root, theirs = junit.tree(run), _suites(copies)
    [suite] = root
    cases = {
        (case.get("classname"), case.get("name")): case for original in theirs for case in original.iter("testcase")
    }
    for case in suite:
        if prefix:
            case.set("classname", f"{prefix}.{case.get('classname')}")
        if (original := cases.get((case.get("classname"), case.get("name")))) is not None:
            case.attrib = original.attrib | case.attrib
            if original.find("error") is not None and original.find("failure") is None:  # as in a fixture
                for failure in case.findall("failure"):
                    failure.tag = "error"
            case.extend(child for child in original if child.tag in _OUTPUT)
    suite.set("time", f"{sum(test.duration for test in run.tests):.3f}")
    suite.set("name", theirs[0].get("name", "pytest") if theirs else "pytest")
    suite.attrib |= junit.counts(suite)
    properties = {
        tuple(entry.attrib.items()): entry for original in theirs for entry in original.findall("properties/property")
    }
    if properties:
        suite.insert(0, Element("properties"))
        suite[0].extend(properties.values())
    files.write_atomic(path, junit.as_bytes(root))
