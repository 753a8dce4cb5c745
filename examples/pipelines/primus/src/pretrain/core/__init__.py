def share(samples, rank, world_size):
    if not 0 <= rank < world_size:
        raise ValueError(f"there is no rank {rank} among {world_size}")
    return samples[rank::world_size]


def fit_mean(samples, steps=60, rate=0.25):
    estimate = 0.0
    for _ in range(steps):
        estimate -= rate * sum(2 * (estimate - sample) for sample in samples) / len(samples)
    return estimate
