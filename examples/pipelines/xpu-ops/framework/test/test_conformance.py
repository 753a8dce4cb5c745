"""Stands in for the other repository: commit the folder `framework` somewhere, and point `source` at it."""

import os

from xpu_ops import relu


def test_relu_is_idempotent():
    assert relu(relu([-3.0, 4.0])) == relu([-3.0, 4.0])


def test_gets_no_token():
    assert "HF_TOKEN" not in os.environ
