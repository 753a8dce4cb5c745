"""Installs this checkout into .venv, and runs Nox from there. Needs only Python 3.10+.

python3 ci/bootstrap.py example       the whole pipeline on examples/trainer
python3 ci/bootstrap.py check         the linter, the type checker, the manual and the first tier of tests
python3 ci/bootstrap.py slow          the second tier, much of which needs ci/services.sh
python3 ci/bootstrap.py -s unit ...   anything else goes to Nox as it is
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
SHORTHANDS = {
    "example": ["-f", str(ROOT / "examples/trainer/noxfile.py")],
    "check": ["-f", str(ROOT / "noxfile.py"), "-s", "lint", "docs", "unit", "e2e", "distributed", "coverage-report"],
    "slow": ["-f", str(ROOT / "noxfile.py"), "-s", "slow", "coverage-report"],
}


def step(*command: "str | Path", advice: str) -> None:
    try:
        subprocess.run(command, cwd=ROOT, timeout=1800, check=True)
    except (OSError, subprocess.SubprocessError):
        sys.exit(f"Setting up {VENV} failed. {advice}")


def set_up() -> None:
    stamp, wanted = VENV / "installed-from", f"{ROOT}\n".encode() + (ROOT / "pyproject.toml").read_bytes()
    if PYTHON.exists() and stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing nox-stages into {VENV}", flush=True)
    step(sys.executable, "-m", "venv", VENV, advice="On Debian and Ubuntu, install python3-venv.")
    step(PYTHON, "-m", "pip", "install", "--quiet", "--editable", ".", advice="pip's output above says why.")
    stamp.write_bytes(wanted)


def main(words: "list[str]") -> int:
    if sys.version_info < (3, 10):  # noqa: UP036 (this is what tells the user)
        sys.exit("nox-stages needs Python 3.10 or newer.")
    if not words:
        sys.exit(__doc__)
    set_up()
    command = [str(PYTHON), "-m", "nox", *SHORTHANDS.get(words[0], words[:1]), *words[1:]]
    if os.name != "nt":
        os.execv(PYTHON, command)  # so that signals reach Nox itself
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
