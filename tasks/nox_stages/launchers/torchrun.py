"""PyTorch's torchrun, on one machine."""

from collections.abc import Mapping

from nox_stages.launchers.base import NO_SHELL, Launcher, LaunchSettings
from nox_stages_agent.protocol.job import FREE_PORT
from nox_stages_agent.protocol.needs import RANKS


class Torchrun(Launcher):
    package = "torch"
    install_hint = 'Add torch to the test dependencies, or use launcher = "local", which needs none.'

    def sized_args(self, stage: LaunchSettings, python: str, shell: Mapping[str, str] = NO_SHELL) -> list[str]:
        # --standalone would look up this machine's name, which often does not resolve.
        rendezvous = ["--master-addr=127.0.0.1", f"--master-port={FREE_PORT}"]
        return [
            python,
            "-m",
            "torch.distributed.run",
            f"--nproc-per-node={RANKS}",
            *rendezvous,
            *stage.launcher_args,
            "--no-python",
        ]
