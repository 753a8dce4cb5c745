import pytest

from nox_stages.affected import evidence
from nox_stages.affected.evidence import Evidence, File, NoEvidence


def test_it_is_read_as_it_was_written(tmp_path):
    file = File(digest="d", packed_lines=evidence.pack_lines([(evidence.pack([1, -2]), [0])]))
    evidence.write(
        tmp_path / "e", Evidence(inputs={"Python": "3"}, files={"a.py": file}, outputs=frozenset(["é\udcff"]))
    )
    read = evidence.read(tmp_path / "e")
    [(packed, users)] = read.files["a.py"].lines
    assert (list(evidence.unpack(packed)), users, read.outputs) == ([1, -2], [0], {"é\udcff"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "damaged"),
        (lambda data: data.replace(b"Python", b"Pythom"), "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data.replace(b"dependencies 2 ", b"dependencies 1 "), "another release's format"),
    ],
)
def test_a_damaged_or_foreign_record_is_never_misread(tmp_path, damage, message):
    path = tmp_path / "e"
    evidence.write(path, Evidence(inputs={"Python": "3"}))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(NoEvidence, match=message):
        evidence.read(path)
