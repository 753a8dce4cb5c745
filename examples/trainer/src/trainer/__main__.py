"""python -m trainer CHECKPOINT, alone or under mpirun."""

import argparse
from pathlib import Path

from mpi4py import MPI

from trainer import parallel
from trainer.data import line_samples
from trainer.model import Line


def main() -> None:
    parser = argparse.ArgumentParser(prog="trainer")
    parser.add_argument("checkpoint", type=Path, help="training resumes from it, if it exists")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()

    comm = MPI.COMM_WORLD
    resumes = comm.bcast(options.checkpoint.exists())
    model = parallel.load(comm, options.checkpoint) if resumes else Line()
    model = parallel.train(comm, line_samples(101, slope=3, offset=-1), model, options.steps)
    parallel.save(comm, model, options.checkpoint)
    if comm.rank == 0:
        print(f"y = {model.slope:.2f} x {model.offset:+.2f}")


main()
