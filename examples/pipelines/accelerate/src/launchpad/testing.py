import os

import pytest


def parse_flag_from_env(name):
    return os.environ.get(name, "0") == "1"


slow = pytest.mark.skipif(not parse_flag_from_env("RUN_SLOW"), reason="slow")
