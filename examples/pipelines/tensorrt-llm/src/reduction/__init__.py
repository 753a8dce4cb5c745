"""A sum whose order varies, as a GPU's atomic additions do."""

import random


def total(values):
    result = 0.0
    for value in random.sample(values, len(values)):
        result += value
    return result


def mean(values):
    return total(values) / len(values)
