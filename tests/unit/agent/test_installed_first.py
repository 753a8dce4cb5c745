"""In `wheel` mode, where a real pytest imports the package and its tests from."""

import shutil
import subprocess
import sys

import pytest

from nox_stages.environments import wheel_imports

SHIPPED = {
    "calc/__init__.py": "",
    "calc/core.py": '"""\n>>> "site" in __file__\nTrue\n"""\ndef helper():\n    import unshipped\n',
    "space/part/__init__.py": "",
    "single.py": "",
}
TESTS = """
    import pytest

    def test_it():
        import calc.core, single, space.part, test_helper
        assert all("site" in module.__file__ for module in (calc.core, single, space.part))
        assert "site" not in __file__
        for name in ("calc.forgotten", "space.forgotten"):
            with pytest.raises(ModuleNotFoundError):
                __import__(name)
        with pytest.raises(ModuleNotFoundError):
            calc.core.helper()
"""


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_the_wheel_is_imported_and_the_tests_inside_its_package_are_the_checkouts(fresh, mode):
    fresh.write({f"{folder}/{name}": text for name, text in SHIPPED.items() for folder in ("site", "checkout")})
    only_here = ["calc/forgotten.py", "space/forgotten.py", "unshipped.py", "test_helper.py", "calc/tests/__init__.py"]
    fresh.write({f"checkout/{name}": "" for name in only_here} | {"checkout/calc/tests/test_core.py": TESTS})
    checkout, site = fresh.root / "checkout", fresh.root / "site"
    shutil.copy(wheel_imports.HOOK, site / "hook.py")
    originals = [str(checkout / name) for name in ("calc", "space", "single")]
    args = [f"--import-mode={mode}", "calc/tests", *(["--doctest-modules", "calc/core.py"] * (mode == "prepend"))]
    code = f"import sys; sys.path.append({str(site)!r}); import hook; hook.install({originals}); import pytest; "
    code += f"sys.exit(pytest.main({args}))"
    env = {"NOX_STAGES_JOB": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **wheel_imports.VARIABLES}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=checkout, env=env, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
