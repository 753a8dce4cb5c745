"""The rules on who may import what, and the files that must follow the settings."""

import ast
import json
import re
import subprocess
import sys

import msgspec
from jsonschema import Draft202012Validator

from nox_stages.commands import schema
from nox_stages.settings import model
from nox_stages.util import files
from projects import REPOSITORY

SOURCE = REPOSITORY / "tasks"


def imports(folder):
    """Pairs of a file and a module that it imports."""
    for path in (SOURCE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from ((path.relative_to(SOURCE).as_posix(), name) for name in names)


def outside_the_standard_library(folder):
    return {name.partition(".")[0] for _, name in imports(folder)} - sys.stdlib_module_names


def test_the_agent_needs_only_pytest_and_coverage_and_its_supervisor_neither():
    assert outside_the_standard_library("nox_stages_agent") == {"nox_stages_agent", "pytest", "coverage"}
    assert outside_the_standard_library("nox_stages_agent/supervisor") == {"nox_stages_agent"}


# Of the standard library, and one of the C library.
DOCUMENTED = {"_getframe", "_exit", "_replace", "_asdict", "_fields", "_field_defaults", "_name_", "_thread"}
PUBLIC_IN_THREAD = {"_thread.get_ident", "_thread.start_new_thread"}
PRIVATE_TEXT = re.compile(r"_pytest\b.*|_[a-z]\w+|coverage\.(?!py\b|db\b)[a-z]+")
OWN_TEXTS = {"_nox_stages_hook", "_test", "_tests"}


def private_names(path):
    """Those that a module uses, also as text, other than its own classes'."""
    text = path.read_text(encoding="utf-8")
    own = set(re.findall(r"\b(?:self|cls)\.(_\w+)", text))
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and re.match(r"_[^_]", node.attr):
            if node.attr not in own and ast.unparse(node.value) != "super()":
                yield node.attr
        elif isinstance(node, ast.Constant) and PRIVATE_TEXT.fullmatch(str(node.value)):
            yield node.value


def test_only_compat_uses_other_packages_private_names():
    paths = (path for path in (SOURCE / "nox_stages_agent").rglob("*.py") if path.parent.name != "compat")
    used = {(path.name, name) for path in paths for name in private_names(path)}
    assert {(file, name) for file, name in used if name not in DOCUMENTED | OWN_TEXTS} == set()
    inner = re.compile(r"_(?!_future__)|coverage\.(?!exceptions\b)[a-z]")
    imported = {(file, name) for file, name in imports("nox_stages_agent") if inner.match(name)}
    assert {(file, name) for file, name in imported if "/compat/" not in file and name not in PUBLIC_IN_THREAD} == set()


def test_listing_sessions_imports_no_heavy_library(fresh):
    fresh.make({})
    code = "import sys, nox, nox_stages; nox_stages.register(); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], cwd=fresh.root, env={"NOX_STAGES_JOB": ""}, text=True, timeout=60
    )
    assert not set(loaded.split()) & {"coverage", "rich", "filelock", "yaml", "jinja2", "diff_cover", "sqlite3"}


def files_matching(pattern, *, outside):
    paths = (path.relative_to(SOURCE / "nox_stages") for path in (SOURCE / "nox_stages").rglob("*.py"))
    others = (path for path in paths if path.parts[0] not in outside)
    return [path for path in others if re.search(pattern, (SOURCE / "nox_stages" / path).read_text(encoding="utf-8"))]


def test_no_other_package_asks_which_place_or_launcher_it_has():
    assert files_matching(r"(?<!settings)\b\.container\b|places\.oci", outside=["places", "ci"]) == []
    assert files_matching(r"""["'](local|torchrun|mpirun|srun)["']""", outside=["launchers"]) == []


def keys_of(table, prefix=""):
    for field in msgspec.inspect.type_info(table).fields:
        kinds = getattr(field.type, "types", [getattr(field.type, "value_type", field.type)])
        inner = [kind.cls for kind in kinds if isinstance(kind, msgspec.inspect.StructType)]
        if inner == [model.Stage]:
            continue
        name = prefix + field.encode_name + ".NAME" * (inner == [model.DepSet])
        yield from (
            keys_of(inner[0], f"{name}.") if inner and inner[0] not in (model.Script, model.Extension) else [name]
        )


def test_the_reference_lists_every_key_and_no_other():
    reference = (REPOSITORY / "docs/settings.md").read_text(encoding="utf-8").partition("\n## Options")[0]
    first_cells = re.findall(r"(?m)^\| (`[^|]*) \|", reference)
    documented = {key for cell in first_cells for key in re.findall(r"`([^`]+)`", cell)}
    assert documented == set(keys_of(model.RootTable))


def test_the_shipped_schema_is_current_and_accepts_every_example():
    shipped = json.loads((SOURCE / "nox_stages/schema.json").read_text(encoding="utf-8"))
    assert shipped == schema.build(), "run: python -m nox_stages.commands.schema"
    validator = Draft202012Validator(shipped)
    for path in [
        REPOSITORY / "pyproject.toml",
        *REPOSITORY.glob("examples/*/pyproject.toml"),
        *REPOSITORY.glob("examples/pipelines/*/pyproject.toml"),
    ]:
        validator.validate(files.read_toml(path)["tool"]["nox-stages"])
    assert not validator.is_valid({"stages": {"unit": {"test-timout": 1}}})


def test_every_session_that_the_development_page_names_exists():
    named = set(re.findall(r"`nox -s ([\w-]+)", (REPOSITORY / "docs/development.md").read_text(encoding="utf-8")))
    listed = subprocess.check_output([sys.executable, "-m", "nox", "--list"], cwd=REPOSITORY, timeout=120, text=True)
    assert "benchmark" in named and named <= set(re.findall(r"(?m)^[*-] ([\w-]+)", listed))
