"""The built-in launcher: the supervisor starts the ranks itself."""

from nox_stages.launchers.base import Launcher, in_shell

_START_EACH_RANK = (
    'pids=; for rank in $(seq 0 $((WORLD_SIZE - 1))); do RANK=$rank LOCAL_RANK=$rank "$@" & pids="$pids $!"; done; '
    "status=0; for pid in $pids; do wait $pid || status=1; done; exit $status"
)


class Local(Launcher):
    takes_args = False
    allows_preload = True

    def shell_wrapper(self) -> list[str]:
        return in_shell(_START_EACH_RANK)

    def doctor_lines(self) -> list[str]:
        return [f"{self.name}: built in"]
