"""Who starts a stage's ranks. Each kind gives the words that go before one rank's command."""

from nox_stages.launchers.base import Launcher
from nox_stages.launchers.mpirun import Mpirun
from nox_stages.launchers.srun import Srun
from nox_stages.launchers.torchrun import Torchrun
from nox_stages.settings.model import Stage

_KINDS: dict[str | None, Launcher] = {"torchrun": Torchrun(), "mpirun": Mpirun(), "srun": Srun()}


def of(stage: Stage) -> Launcher:
    return _KINDS.get(stage.launcher, Launcher())
