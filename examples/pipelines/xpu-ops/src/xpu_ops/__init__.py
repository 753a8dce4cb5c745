"""A few operators on lists of floats."""

import math


def relu(values):
    return [max(value, 0.0) for value in values]


def softmax(values):
    powers = [math.exp(value) for value in values]
    return [power / sum(powers) for power in powers]


def ring_neighbours(rank, world_size):
    return (rank - 1) % world_size, (rank + 1) % world_size
