"""ruff on all code, and strict mypy on the source for each system that it is written for."""

import subprocess
import sys

CHECKS = [
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    *(["mypy", f"--platform={name}", f"--cache-dir=.mypy_cache/{name}"] for name in ("linux", "darwin", "win32")),
]


def main() -> int:
    failed = False
    for check in CHECKS:
        print("$", *check, flush=True)
        failed |= subprocess.run([sys.executable, "-m", *check], timeout=900, check=False).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
