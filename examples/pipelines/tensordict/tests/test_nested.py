import pytest
from nested import get


def test_a_nested_key():
    assert get({"a": {"b": 1}}, ("a", "b")) == 1


def test_in_a_file(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "tree.h5", "w") as file:
        file["a/b"] = 1
        assert get(file, ("a", "b"))[()] == 1


def test_in_a_store():
    store = pytest.importorskip("redis").Redis("127.0.0.1")
    store.hset("tree", "a", "1")
    assert get(store.hgetall("tree"), b"a") == b"1"
