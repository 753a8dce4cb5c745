"""Everything that passes between Nox, the supervisor, rank parents, pytest and the other processes of a stage.

Each message is a `NamedTuple`, and each connection has a union of those that may arrive on it. `wire.py` sends them,
and raises `ProtocolError` for any other. `nox_messages.py`, `pytest_messages.py` and `rank_messages.py` define the
supervisor's three kinds of connection. Other processes have none, and use the files of `registry.py` and `requests.py`.
`forks.py` has the packets of `preload`, which carry descriptors too.

This module loads in every Python of a stage, so it imports nothing.
"""
