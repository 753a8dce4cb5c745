"""Everything that nox-stages reads from Nox, including every private or undocumented name that it uses."""

import sys
from pathlib import Path

import msgspec
import nox
import nox.project
import nox.registry

from nox_stages.util import files
from nox_stages.util.errors import StageError


class NoxFlags(msgspec.Struct, frozen=True, kw_only=True):
    """Nox's options, after it has merged the command line with the noxfile's `nox.options`."""

    color: bool
    install_only: bool
    no_install: bool
    never_reuse_venv: bool
    no_venv: bool
    never_download_python: bool
    noxfile: Path
    envdir: Path


def flags(session: nox.Session) -> NoxFlags:
    config = session._runner.global_config  # Nox has no public access to its options
    return NoxFlags(
        color=bool(config.color),
        install_only=bool(config.install_only),
        no_install=bool(config.no_install),
        never_reuse_venv=config.reuse_venv == "never",
        no_venv=config.force_venv_backend == "none",
        never_download_python=config.download_python == "never",
        noxfile=Path(config.noxfile),
        envdir=Path(config.envdir).resolve(),
    )


def chosen_sessions(session: nox.Session) -> list[str]:
    """The full names of this call's sessions. Under `-j`, only this one's."""
    manifest = session._runner.manifest
    return [runner.friendly_name for runner in manifest._consumed + manifest._queue]


def arguments() -> list[str]:
    """Those after `--`. Nox shows them only to a running session, which is too late to choose the sessions."""
    return sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []


def is_registered(session_name: str) -> bool:
    return session_name in nox.registry.get()


def script_dependencies(noxfile: Path) -> list[str]:
    """The `dependencies` in the noxfile's inline script metadata (PEP 723)."""
    try:
        metadata = nox.project.load_toml(noxfile, missing_ok=True)
    except (ValueError, RecursionError) as error:
        raise StageError(f"cannot read the script metadata of {noxfile.name}: {error}. Correct that file.") from None
    return files.strings(metadata.get("dependencies"))
