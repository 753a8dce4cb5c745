"""Finds out from torch's flight recorder how far a rank has got with its collectives."""

import json
import re
from typing import Any

from nox_stages_agent.protocol.outcomes import Collective, RankProgress

Entry = dict[str, Any]  # of the flight recorder

_PUBLIC_CALL = re.compile(r'distributed_c10d\.py", line \d+ in ([a-z]\w*)')


def read(answer: str, stack: str, pid: int) -> RankProgress | None:
    """`answer` is from `runtime/flight_record.py`, and `stack` from faulthandler. None if torch's format is unknown."""
    try:
        about = json.loads(answer)
        groups = about["groups"]
        entries = [entry for record in about["records"] for entry in _operations(json.loads(record), groups)]
        entries.sort(key=lambda entry: entry["time_created_ns"])
        unfinished: dict[tuple[str, str], Collective] = {}
        last = None
        for entry in entries:
            collective = _collective(entry, groups)
            # gloo only retires an entry. NCCL retires it a little after it has completed.
            if entry["retired"] or entry["state"] == "completed":
                last = collective
            else:  # the later ones of its group wait for the first
                unfinished.setdefault((collective.backend, collective.group), collective)
        rank = int(about["rank"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    main_thread = stack.rpartition("\n\n")[2]
    call = found[1] if (found := _PUBLIC_CALL.search(main_thread)) else ""
    return RankProgress(rank, pid, list(unfinished.values()), last, call, " in forced_out_of_c" in main_thread)


def _operations(record: dict[str, Any], groups: dict[str, list[int]]) -> list[Entry]:
    """One entry for each operation of the groups that exist. A group's name is used again once it is destroyed."""
    entries = [entry for entry in record.get("entries", []) if entry["process_group"][0] in groups]
    newest = {entry["process_group"][0]: entry["pg_id"] for entry in entries}
    operations: dict[tuple[int, int, int], Entry] = {}
    for entry in entries:
        if entry["pg_id"] == newest[entry["process_group"][0]]:
            # NCCL records the parts of a batch and then the whole, under one number. Only the whole gets a state.
            key = entry["pg_id"], entry["collective_seq_id"], entry["p2p_seq_id"]
            first = operations.get(key, entry)
            name = "nccl:batch_isend_irecv" if first["is_p2p"] and first is not entry else first["profiling_name"]
            operations[key] = entry | {"profiling_name": name, "is_p2p": first["is_p2p"]}
    return list(operations.values())


def _collective(entry: Entry, groups: dict[str, list[int]]) -> Collective:
    backend, _, name = entry["profiling_name"].partition(":")
    # Ranks count their sends and receives apart, so those numbers could not be compared.
    collective = Collective(backend, name, 0 if entry["is_p2p"] else entry["collective_seq_id"])
    group, description = entry["process_group"]
    if description == "default_pg":
        return collective
    label = group[:8] if description in ("", "undefined") else f"{group[:8]} ({description})"
    return collective._replace(group=label, ranks=groups[group])
