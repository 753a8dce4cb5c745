"""Noisy points on a line, and each rank's share of them."""

import random

Sample = tuple[float, float]


def line_samples(count: int, slope: float, offset: float, seed: int = 0) -> list[Sample]:
    rng = random.Random(seed)
    inputs = [rng.uniform(-1, 1) for _ in range(count)]
    return [(x, slope * x + offset + rng.gauss(0, 0.01)) for x in inputs]


def share(samples: list[Sample], rank: int, world_size: int) -> list[Sample]:
    if len(samples) < world_size:
        raise ValueError(f"{len(samples)} samples are too few for {world_size} ranks")
    return samples[rank::world_size]
