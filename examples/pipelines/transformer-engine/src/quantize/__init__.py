"""Stores floats as 8-bit integers and a scale."""

import math
import os


def scale_for(values):
    return max(map(abs, values)) / 127


def encode(values, scale):
    if os.environ.get("QUANTIZE_ROUNDING") == "truncate":
        return [math.trunc(value / scale) for value in values]
    return [round(value / scale) for value in values]


def decode(codes, scale):
    return [code * scale for code in codes]
