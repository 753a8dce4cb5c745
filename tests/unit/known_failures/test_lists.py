"""Reading lists of known failures, in every format."""

import datetime
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nox_stages.known_failures import lists
from nox_stages.known_failures.entries import Entry
from nox_stages.util.errors import StageError

TOML = """\
[[failure]]
test = "tests/test_a.py::test_x[1-a]"
reason = "café"
link = "bug 7"
until = 2999-01-31
match = " off by "
stage = "unit"
backend = ["nccl", "xccl"]

[[failure]]
test = "tests/test_b.py"
reason = "hangs"
skip = true
"""
LINES = """\
# a comment
tests/test_a.py::test_x[1-a]
full:H100/tests/test_b.py SKIP (café)
unit,tests.test_c.TestC,test_z
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return lists.read(tmp_path / name)

    return read


def test_toml(read):
    first, second = read("known.toml", TOML)
    assert (first.where, second.where) == ("known.toml:1", "known.toml:10")
    assert (first.entry.until, first.entry.match) == (datetime.date(2999, 1, 31), " off by ")
    assert (first.entry.stage, first.entry.backend, first.entry.skip) == ("unit", ("nccl", "xccl"), False)
    assert (second.entry.test, second.entry.reason, second.entry.skip) == ("tests/test_b.py", "hangs", True)


@pytest.mark.parametrize(
    ("line", "test", "reason", "skip", "device"),
    [
        ("a/test_a.py::test_x", "a/test_a.py::test_x", "listed", False, ()),
        (r".\a\test_a.py::test_x[a\n]", r"a/test_a.py::test_x[a\n]", "listed", False, ()),
        ("my tests/test_a.py::test_x[a b #1]  # why", "my tests/test_a.py::test_x[a b #1]", "listed", False, ()),
        ("a.py::t[n:1,2] SKIP (bug #7 (old))", "a.py::t[n:1,2]", "bug #7 (old)", True, ()),
        ('"a.py::t[x,""y""]",,', 'a.py::t[x,"y"]', "listed", False, ()),
        ("a.py::t;;", "a.py::t", "listed", False, ()),
        ("a.py::t[x] SKIP # (a link)", "a.py::t[x]", "listed", True, ()),
        ("a.py::t[x SKIP (y)]", "a.py::t[x SKIP (y)]", "listed", False, ()),
        ("a.py::t SKIP (SKIP, as it is slow)", "a.py::t", "SKIP, as it is slow", True, ()),
        ("a.py::t\txfail(why)", "a.py::t", "why", False, ()),
        ("a.py::t UNSTABLE (why)", "a.py::t", "why", False, ()),
        ("Full:B200_PCIe/unittest/ops SKIP (why)", "unittest/ops", "why", True, "B200_PCIe"),
        ("unittest/a.py unittest/b SKIP (why)", "unittest/a.py unittest/b", "why", True, ()),
        ('unittest/a.py -m "not (x or y)"  SKIP (why)', 'unittest/a.py -m "not (x or y)"', "why", True, ()),
    ],
)
def test_ids_and_waivers(read, line, test, reason, skip, device):
    [found] = read("known.txt", line)
    assert (found.entry.test, found.entry.reason, found.entry.skip, found.entry.device) == (test, reason, skip, device)


@pytest.mark.parametrize(
    ("line", "test"),
    [
        ("op_ut,third_party.some-ops.test_nn.TestNN,test_a", "third_party.some-ops.test_nn.TestNN,test_a"),
        ("OP_UT ; test_nn.TestNN ; test_a;;", "test_nn.TestNN,test_a"),
        ("op_ut\ttest_nn\ttest_a_0.5", "test_nn,test_a_0.5"),
        ("op_ut,test_nn,test_a[1, 2]", "test_nn,test_a[1, 2]"),
        ('"op_ut","test_nn","test_a[1,2]"', "test_nn,test_a[1,2]"),
        ("op_ut,,tests.test_nn", "tests.test_nn,"),
    ],
)
def test_columns(read, line, test):
    [found] = read("known.csv", f"sep=,\nCases:\ncategory,class,test\n,,\n~~op_ut,mended,test_b~~\n{line}\n")
    assert (found.entry.stage, found.entry.test, found.style, found.where) == ("op_ut", test, "junit", "known.csv:6")


@pytest.mark.parametrize(
    "text",
    [
        "test,category,class\ntest_a[1, 2],op_ut,test_nn.TestNN",
        'Class Name;Owner;Test Name;Category;;\n;;;;;\n# why\ntest_nn.TestNN;"me; you";test_a[1, 2];OP_UT;;',
        'owner, class, test, stage\n"see #7,\nand ""this""", test_nn.TestNN, "test_a[1, 2]", op_ut',
        '\tclassname\tname\tstage\tnotes\n\ttest_nn.TestNN\ttest_a[1, 2]\top_ut\t5" disk',
        "category,class,test,issue\n~~op_ut,a,b,c~~\nop_ut,test_nn.TestNN,test_a[1, 2],#7",
        "test,class,category\ntest_a[1, 2],test_nn.TestNN,op_ut  # slow, and wrong",
        "test,class\ncategory,class,test\nop_ut,test_nn.TestNN,test_a[1, 2]",
    ],
)
def test_a_header_says_which_column_is_which(read, text):
    [found], [usual] = read("k.csv", text), read("k.csv", "op_ut,test_nn.TestNN,test_a[1, 2]")
    assert (found.entry, found.style) == (usual.entry, "junit")


def test_columns_named_like_the_keys_of_an_entry_are_used(read):
    text = (
        'reason,test,skip,until,device\n"hangs,\nsee #7",.\\a.py::t,TRUE,2999-01-31,H100\n,b.py,no,,\nc.py SKIP (why)'
    )
    first, second, third = read("k.csv", text)
    until = datetime.date(2999, 1, 31)
    assert first.entry == Entry(test="a.py::t", reason="hangs,\nsee #7", skip=True, until=until, device="H100")
    assert (second.entry, second.style, second.where) == (Entry(test="b.py", reason="listed"), "id", "k.csv:4")
    assert third.entry == Entry(test="c.py", reason="why", skip=True)


@pytest.mark.parametrize(
    ("content", "reasons"),
    [
        (b"", []),
        (b"\xff\xfe", []),
        (b"a.py SKIP (\xe9)\rb.py\xa0SKIP (\x93a\x94\x81)", ["é", "“a”\ufffd"]),
        (b"\xef\xbb\xbfa.py SKIP (\xc3\xa9)\nb.py SKIP (\xe9)\r\n", ["é", "é"]),
        (b"\xfe\xff" + "a.py SKIP (遅い)".encode("utf-16-be"), ["遅い"]),
    ],
    ids=["empty", "empty-utf-16", "ansi", "mixed", "big-endian"],
)
def test_encodings(read, content, reasons):
    assert [found.entry.reason for found in read("k.txt", content)] == reasons


@pytest.mark.parametrize(("name", "text"), [("known.toml", TOML), ("known.txt", LINES)], ids=["toml", "lines"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("\n", " \t\n  "),
        lambda text: text.replace("SKIP", "skip").replace("reason", "Reason").replace("unit", "Unit"),
        lambda text: text.replace("[[failure]]", "[[ FAILURE ]]", 1).replace("full:", "FULL: "),
    ],
    ids=["windows", "utf-16", "ansi", "spaces", "case", "headings"],
)
def test_other_ways_of_saving_read_the_same(read, name, text, save):
    assert read(name, save(text)) == read(name, text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("k.txt", "\na.py::t SKPI (why)", "k.txt:2: cannot read `a.py::t SKPI (why)`. Did you mean SKIP?"),
        ("k.txt", "a.py::t SKIP why", "Put the reason in parentheses"),
        ("k.txt", "unittest/a.py SKPI (why)", "Did you mean SKIP?"),
        ("k.txt", "Our known failures", "k.txt:1: cannot read"),
        ("k.txt", "unit,TestA,test_a,more", "k.txt:1: cannot read"),
        ("k.csv", "test,class\ntest_a,A,more", "k.csv:2: the row has more cells than the header in k.csv:1"),
        ("k.csv", "class,test,owner\nTestA,,me", "k.csv:2: `TestA,,me` names no test"),
        ("k.csv", 'class,test,reason\nA,test_a,"why\nA,test_b,why', "k.csv:2: a quote is never closed"),
        ("k.csv", "test,until\na.py,01/02/2030", "k.csv:2: `until` is 01/02/2030, where day and month are ambiguous"),
        ("k.csv", "test,class,Test Name", "k.csv:1: the header has two columns for `test`"),
        ("k.txt", "a" * 10_001, "k.txt:1: the line is longer"),
        ("k.toml", TOML.replace("until", "untill"), "k.toml:1: unknown key failure.untill. Did you mean until?"),
        ("k.toml", TOML.replace('reason = "hangs"', ""), "k.toml:10: failure needs the key reason"),
        ("k.toml", TOML + 'match = "x"', "k.toml:10: a skipped test has no failure"),
        ("k.toml", TOML + "Skip = false", "k.toml:10: a key appears twice"),
        ("k.toml", TOML + "[[failures]]", "k.toml:14: `failures` does not belong here"),
        ("k.toml", TOML + "test = ", "k.toml is not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_else_gets_file_and_line(read, name, text, message):
    with pytest.raises(StageError, match=re.escape(message)):
        read(name, text)


_PIECES = [*'[](),;#"*/\\ \t\n=~\r', "::", "full:", "unittest/", " -k", "a.py", "t", " SKIP", "xfail", "é"]
_VALUES = ['"a.py"', '""', '" "', "1", "true", "[]", '["x", 1]', "{}", "2020-01-01", '"2020-02-31"', "10:00:00", "nan"]
_KEYS = ["test", "Test", "reason", "link", "until", "skip", "match", "stage", "label", "backend", "device", "failure"]
_TOML_LINES = st.just("[[failure]]") | st.builds("{} = {}".format, st.sampled_from(_KEYS), st.sampled_from(_VALUES))


@given(
    name=st.sampled_from(["k.txt", "k.toml"]),
    content=st.binary()
    | st.text()
    | st.lists(st.sampled_from(_PIECES)).map("".join)
    | st.lists(st.sampled_from(_PIECES)).map(lambda row: "reason,test,class\n" + "".join(row))
    | st.lists(_TOML_LINES).map(lambda rest: "\n".join(['[[failure]]\nreason = "r"', *rest])),
)
def test_any_input_gives_entries_or_a_message_that_names_the_file(read, name, content):
    try:
        found = read(name, content)
    except StageError as error:
        assert name in str(error)
    else:
        assert all(one.entry.reason and one.where.startswith(name) for one in found)


@pytest.mark.parametrize(
    "text",
    [
        "No.,test,reason,Owner/Team,tested_on,Notes (optional):\n1,a.py::test_a,why",
        "test_file,test_name,reason\na.py,test_a,why",
        "file,test,reason\na.py,a.py::test_a,why",
    ],
)
def test_headers_as_people_write_them(read, text):
    assert [(found.entry.test, found.entry.reason) for found in read("k.csv", text)] == [("a.py::test_a", "why")]


@pytest.mark.parametrize(
    "day",
    ["31.01.2030", "1/31/30", "31/1/2030 00:00", "2030/01/31", "31-Jan-30", "Thursday, January 31, 2030", "47514"],
)
def test_a_sheet_may_have_a_title_and_dates_of_its_own(read, day):
    [parsed] = read("k.csv", f"Known failures;;\nExported;by;us\n\nTest;Reason;Until\na.py::t;driver;{day}\n")
    assert (parsed.entry.until, parsed.where) == (datetime.date(2030, 1, 31), "k.csv:5")


@pytest.mark.parametrize(("other", "expected"), [("31/01/2030", "2030-02-01"), ("01/31/2030", "2030-01-02")])
def test_the_other_dates_of_a_column_settle_an_ambiguous_one(read, other, expected):
    first, _ = read("k.csv", f"test,until\na.py,01/02/2030\nb.py,{other}")
    assert str(first.entry.until) == expected


def test_an_entry_above_the_header_is_no_title(read):
    assert [parsed.entry.test for parsed in read("k.csv", "a.py::t\ntest,reason\nb.py,why")] == ["a.py::t", "b.py"]
