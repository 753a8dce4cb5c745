import pytest

from calls import call
from nox_stages.environments import inputs
from nox_stages.environments.observed import Observation
from nox_stages.project import data_folders, tree
from nox_stages.project.contents import Scanner
from projects import PASSING, eventually

DATA = [f"tests/data/class{number % 3}/{number}.json" for number in range(30)]


@pytest.fixture(params=["in git", "with no git"])
def project(here, monkeypatch, request):
    monkeypatch.setattr(data_folders, "MANY", 20)
    monkeypatch.setattr(data_folders, "COARSEST_TICK_NS", 0)
    here.make({"tests/test_it.py": PASSING, "tests/data/README": "", ".gitignore": ""})
    if request.param == "in git":
        here.commit()
    here.write(dict.fromkeys([*DATA, "tests/test_new.py"], "1"))
    return call(here).project


def digest(project):
    """Once the file system's clock has moved on, as it has when a run begins."""
    project.work_dir.mkdir(parents=True, exist_ok=True)
    before = data_folders.now(project)
    assert eventually(lambda: data_folders.now(project) > before)
    scanner = Scanner(project, reads_all_data=False)
    return scanner.with_data(scanner.scan().digest)


def test_listing_leaves_out_the_data_and_nothing_beside_it(project):
    for _ in ("finds it", "remembers it"):
        listing, [folder] = tree.listing_and_data(project)
        assert folder.path == "tests/data"
        assert set(tree.full_listing(project)) - {*listing, "tests/data/README"} == set(DATA)


def test_code_that_joins_the_data_is_listed(project):
    tree.listing(project)
    (project.root / "tests/data/class1/loader.py").touch()
    assert "tests/data/class1/loader.py" in tree.listing(project)


def test_a_folder_that_is_emptied_is_an_ordinary_one_again(project):
    tree.listing(project)
    for name in DATA[1:]:
        (project.root / name).unlink()
    listing, folders = tree.listing_and_data(project)
    assert DATA[0] in listing and not folders


@pytest.mark.parametrize("change", [lambda path: path.write_text("2"), lambda path: path.unlink()])
def test_a_change_to_the_data_outdates_results(project, change):
    before = digest(project)
    assert before and digest(project) == before
    change(project.root / DATA[7])
    assert digest(project) not in ("", before)


def test_data_that_changes_before_it_is_looked_at_has_no_digest(project, monkeypatch):
    original = data_folders.state

    def state(*args):
        (project.root / DATA[0]).write_text("2")
        return original(*args)

    monkeypatch.setattr(data_folders, "state", state)
    assert digest(project) == ""


@pytest.mark.parametrize(
    ("seen", "packaged", "has_data"),
    [
        (Observation(), "src/calc", False),
        (Observation(ran_programs=True), "src/calc", True),
        (Observation(read=frozenset(DATA[:1])), "src/calc", True),
        (Observation(read=frozenset(["tests/test_it.py"])), "src/calc", True),
        (Observation(), "tests", True),
    ],
)
def test_a_build_that_may_use_the_data_depends_on_it(project, seen, packaged, has_data):
    last = inputs.LastBuild(packaged=[packaged], observations={".": seen})
    assert (DATA[5] in inputs.listing_for_build(project, last)) == has_data
