"""No launcher: one pytest process, whose tests may start ranks of their own."""

from nox_stages.launchers.base import Launcher


class NoLauncher(Launcher):
    lockstep = False
    takes_args = False
    allows_preload = True

    @property
    def started_by(self) -> str:
        return "the tests"
