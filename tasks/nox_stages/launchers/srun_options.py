"""What a stage's `launcher-args` already ask of srun, which the launcher's own options must not contradict."""

import re
from collections.abc import Sequence

from nox_stages.util.arguments import option_values

_PLACING = ("--ntasks-per-node", "--tasks-per-node", "--ntasks-per-socket", "--ntasks-per-gpu", "--ntasks-per-tres")


class SrunOptions:
    def __init__(self, args: Sequence[str]) -> None:
        self._args = args

    def value(self, *names: str) -> str | None:
        """The last one of an option."""
        return next(reversed(option_values(self._args, *names)), None)

    @property
    def nodes(self) -> str | None:
        return self.value("--nodes", "-N")

    def place_ranks(self, nodes: int) -> bool:
        """Whether they say how many ranks go on each node. `block` and `cyclic` only put the ranks in order."""
        is_uneven = re.search(r"arbitrary|plane|\bpack", self.value("--distribution", "-m") or "", re.I)
        return bool(is_uneven or self.value(*_PLACING)) or self.nodes not in (None, str(nodes))

    @property
    def cpus_per_task(self) -> int:
        return _number(self.value("--cpus-per-task", "-c") or "") or 1

    def gpus_per_node(self, gres_variable: str = "") -> int | None:
        """The GPUs that they ask for on each node, by `--gres=gpu[:TYPE][:COUNT],...` or `--gpus-per-node`."""
        gres = [entry.split(":") for entry in (self.value("--gres") or gres_variable).split(",")]
        requests = [entry for entry in gres if entry[0] in ("gpu", "gres/gpu")]
        if per_node := self.value("--gpus-per-node"):
            requests = [entry.split(":") for entry in per_node.split(",")]
        counts = [_number(entry[-1]) for entry in requests]
        return sum(1 if count is None else count for count in counts) if requests else None

    def ask_for_gpus(self) -> bool:
        by_other_measure = self.value("--gpus", "-G", "--gpus-per-task", "--gpus-per-socket")
        return self.gpus_per_node() is not None or by_other_measure is not None

    @property
    def gpu_type(self) -> str:
        """`TYPE:` or nothing. Slurm refuses a job that asks for GPUs both with a type and without."""
        request = self.value("--gpus", "-G", "--gpus-per-task", "--gpus-per-socket") or ""
        return request[: request.find(":") + 1]


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None
