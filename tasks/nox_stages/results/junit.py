"""Renders junit.xml: one case for each test, with earlier attempts in the form of Maven Surefire's reruns."""

import re
from xml.etree.ElementTree import Element, SubElement, tostring

from nox_stages.results.record import Attempt, Run, TestResult
from nox_stages_agent.protocol.outcomes import BAD

_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _escaped(value: str) -> str:
    return value if value.isprintable() else _ILLEGAL_IN_XML.sub(lambda found: f"#x{ord(found[0]):02X}", value)


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: _escaped(value) for name, value in attributes.items()})
    element.text = _escaped(text) or None
    return element


def _names(test: str, stage: str) -> tuple[str, str]:
    """The class name and name, as pytest's own JUnit files have them."""
    path, bracket, parameters = test.partition("[")
    *parents, name = path.split("::")
    if not parents:
        return stage, test
    parents[0] = parents[0].removesuffix(".py").replace("/", ".")
    return ".".join(parents), name + bracket + parameters


def _add_reruns(case: Element, prefix: str, attempts: list[Attempt]) -> None:
    for attempt in attempts:
        tag = prefix + ("Error" if attempt.outcome in ("crashed", "timeout") else "Failure")
        _add(_add(case, tag, message=attempt.message, type=attempt.outcome), "stackTrace", attempt.text)


def _add_case(suite: Element, test: TestResult, run: Run) -> None:
    classname, name = _names(test.id, run.stage)
    case = _add(suite, "testcase", classname=classname, name=name, time=f"{test.duration:.3f}")
    if pairs := [("reused", "outdated" if test.outdated else "true")] * test.reused + list(test.properties):
        properties = _add(case, "properties")
        for key, value in pairs:
            _add(properties, "property", name=key, value=value)
    failures = [attempt for attempt in test.attempts if attempt.outcome in (*BAD, "flaky")]
    if test.outcome in BAD:
        # The attempt that decided the outcome: a later one may have skipped, or failed in a listed way.
        deciding = next(
            attempt for attempt in reversed(failures) if attempt.outcome == test.outcome and not attempt.known
        )
        tag = "failure" if test.outcome == "failed" else "error"
        _add(case, tag, deciding.text, message=deciding.message, type=test.outcome)
        _add_reruns(case, "rerun", [attempt for attempt in failures if attempt is not deciding])
    elif test.outcome == "not-run":
        _add(case, "error", message="the stage ended before this test had run", type=test.outcome)
    elif test.outdated:
        _add(case, "skipped", message=f"not run since its inputs changed; it was {test.outcome}", type="outdated")
    elif test.outcome == "flaky":
        if run.fail_on_flaky:
            _add(case, "failure", message=f"passed only on a retry: {test.message}", type=test.outcome)
        _add_reruns(case, "flaky", failures)
    elif test.outcome == "known-failure":
        text = "\n\n".join(attempt.text for attempt in failures)
        _add(case, "skipped", text, message=f"known failure: {failures[0].known}", type=test.outcome)
    elif test.outcome in ("skipped", "xfailed"):
        _add(case, "skipped", message=test.message, type=test.outcome)


def render(run: Run) -> bytes:
    return as_bytes(tree(run))


def as_bytes(root: Element) -> bytes:
    data: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return data


def tree(run: Run) -> Element:
    root = Element("testsuites")
    suite = _add(root, "testsuite", name=run.id, time=f"{run.duration:.3f}", timestamp=run.started)
    for test in run.tests:
        _add_case(suite, test, run)

    # A viewer of this file alone must not show a failed stage as green.
    if run.problems or (run.status == "failed" and not _cases_with("failure", suite) + _cases_with("error", suite)):
        text = "\n\n".join(problem.text for problem in run.problems)
        case = _add(suite, "testcase", classname=run.stage, name="(the stage)", time="0")
        _add(case, "error", text, message=run.reason)
    suite.attrib |= counts(suite)
    return root


def _cases_with(tag: str, suite: Element) -> int:
    return sum(case.find(tag) is not None for case in suite)


def counts(suite: Element) -> dict[str, str]:
    tags = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    return {"tests": str(len(suite))} | {name: str(_cases_with(tag, suite)) for name, tag in tags.items()}
