"""Turns the stage's job into that of one launch, with its own GPUs, ranks, port and temporary folder."""

import os
import tempfile

from nox_stages_agent.protocol.job import FREE_PORT, Job
from nox_stages_agent.protocol.needs import GPUS, NODES, RANKS, Needs, PerTest
from nox_stages_agent.supervisor.channel import LOOPBACK
from nox_stages_agent.supervisor.packing import Slot


def job_for(job: Job, needs: Needs | None, slot: Slot, temporary: str | None) -> Job:
    """`temporary` is the folder in which each lane gets its own."""
    per_test = job.per_test
    if per_test is None or needs is None:
        return job
    masks = _masks(per_test, slot.gpus)
    variables = dict(masks)
    if needs.ranks:
        variables["WORLD_SIZE"] = str(needs.ranks)
    if needs.ranks or slot.lane:
        variables |= {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": FREE_PORT}
    if slot.lane and temporary:
        variables |= _temporary_folder(job, os.path.join(temporary, str(slot.lane)))
    if per_test.launcher is not None:
        job = job._replace(launcher=_launcher(per_test, needs), placement=None)
    return job._replace(
        env=job.env | variables,
        fixed_env=[*job.fixed_env, *variables],
        entry=job.entry and job.entry._replace(env=job.entry.env | masks),
        ranks=needs.ranks if job.ranks else 0,
        preload=job.preload and job.preload._replace(lane=slot.lane),
    )


def _masks(per_test: PerTest, gpus: tuple[int, ...]) -> dict[str, str]:
    masks = {name: ",".join(entries[gpu] for gpu in gpus) for name, entries in per_test.gpus.masks.items()}
    return masks | dict.fromkeys(per_test.gpus.counters, ",".join(map(str, range(len(gpus)))))


def _temporary_folder(job: Job, folder: str) -> dict[str, str]:
    os.makedirs(folder, exist_ok=True)
    variables = dict.fromkeys(["TEMP", "TMP", "TMPDIR"] if os.name == "nt" else ["TMPDIR"], folder)
    # pytest keeps its own folders apart, and they should outlast the stage as they do by hand.
    return variables | {"PYTEST_DEBUG_TEMPROOT": job.env.get("PYTEST_DEBUG_TEMPROOT") or tempfile.gettempdir()}


def _launcher(per_test: PerTest, needs: Needs) -> list[str]:
    per_node = per_test.gpus.per_node
    nodes = -(-needs.devices // per_node) if per_node and needs.devices else min(per_test.nodes, needs.ranks)
    args = list(per_test.launcher or ())
    for placeholder, number in ((RANKS, needs.ranks), (GPUS, needs.devices), (NODES, nodes)):
        args = [arg.replace(placeholder, str(number)) for arg in args]
    return args
