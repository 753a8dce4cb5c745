"""Writes out what torch has recorded of this process's collectives, for `supervisor/collectives.py` to read."""

from __future__ import annotations

import json
from _thread import start_new_thread  # bound once, since tests and gevent replace it

from nox_stages_agent.compat import torch_internals
from nox_stages_agent.protocol import registry, requests

_to_json = json.JSONEncoder().encode  # likewise


class FlightRecord:
    def __init__(self) -> None:
        self._inherited = id(None)  # not the group itself, which must not be kept alive

    def after_fork(self) -> None:
        """A fork of a rank, such as a data loader's worker, has a copy of its group and its record, and is no rank."""
        self._inherited = id(torch_internals.default_group())

    def is_kept(self) -> bool:
        return id(torch_internals.default_group()) not in (id(None), self._inherited)

    def write_soon(self, path: str) -> None:
        """A signal's handler may have interrupted torch or CUDA while they held a lock, so another thread asks them."""
        try:
            requests.remove(path)
            registry.append(path)
            start_new_thread(_write, (path,))
        except (OSError, RuntimeError):  # the launch is over, or no thread can be had
            requests.remove(path)


def _write(path: str) -> None:
    try:
        rank, groups = torch_internals.default_group().rank(), torch_internals.used_groups()
        about = _to_json({"rank": rank, "groups": groups, "records": torch_internals.flight_records()})
        registry.append(path, (registry.DATA, about))
    except Exception:  # this torch has other names, and the stacks must do
        requests.remove(path)
