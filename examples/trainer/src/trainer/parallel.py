"""Training on all ranks. Rank 0 reads and writes the checkpoint."""

import json
from pathlib import Path

from mpi4py import MPI

from trainer.data import Sample, share
from trainer.model import Line


def train(comm: MPI.Intracomm, samples: list[Sample], model: Line, steps: int, rate: float = 0.3) -> Line:
    ours = share(samples, comm.rank, comm.size)
    for _ in range(steps):
        slope, offset = (comm.allreduce(part) / len(samples) for part in model.gradient_sum(ours))
        model = model.stepped((slope, offset), rate)
    return model


def save(comm: MPI.Intracomm, model: Line, path: Path) -> None:
    if comm.rank == 0:
        path.write_text(json.dumps(model._asdict()))
    comm.barrier()


def load(comm: MPI.Intracomm, path: Path) -> Line:
    if comm.rank != 0:
        return comm.bcast(None)
    return comm.bcast(Line(**json.loads(path.read_text())))
