"""What a process does on each request and signal, with a table in place of the system's handlers."""

import os
import signal
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from nox_stages_agent.protocol import registry, requests
from nox_stages_agent.protocol.requests import FORCE, SIGKILL, SIGTERM, WAKE
from nox_stages_agent.runtime import events, signals
from nox_stages_agent.supervisor import collectives
from projects import eventually

DEFAULT, IGNORE, PYTHONS, A_LIBRARYS = 0, 1, 0x1000, 0x2000  # handlers, as C has them
OTHER = 4_000_000  # a process id


class FakeProcess:
    """It is also Python's table of handlers, and the C library with its own."""

    force_handler = 0x3000

    def __init__(self, launch):
        self.launch, self.in_forked_child = str(launch), []
        self.in_python, self.in_c, self.happened = {}, {}, []
        self.while_saving = lambda: None
        self.module = SimpleNamespace(signal=self.python_signal, raise_signal=self.python_raise)

    def save(self, final=True):
        self.while_saving()
        self.happened.append("saved" if final else "saved so far")

    def between_saves(self, action):
        action()

    def python_signal(self, number, handler):
        earlier, self.in_python[number] = self.in_python.get(number, DEFAULT), handler
        self.in_c[number] = PYTHONS if callable(handler) else handler
        return earlier

    def python_raise(self, number):
        self.happened.append(f"signal {number} met handler {self.in_c.get(number, DEFAULT)}")

    def set_handler(self, number, handler):
        self.in_c[number] = handler

    set_for_one_use = set_handler

    def get_handler(self, number):
        return self.in_c.get(number) or None

    def usleep(self, microseconds):
        self.happened.append(f"waited {microseconds / 1e6:g} s")

    def file(self, kind, pid=None):
        return Path(requests.path(self.launch, pid or os.getpid(), kind))

    def request(self, kind):
        self.file(kind).touch()
        self.in_python[WAKE](WAKE, None)
        assert not self.file(kind).exists()


@pytest.fixture
def process(tmp_path, monkeypatch):
    process = FakeProcess(tmp_path)
    for folder in (requests.FOLDER, registry.FOLDER):
        (tmp_path / folder).mkdir()
    monkeypatch.setattr(signals, "_signal", process.module)
    monkeypatch.setattr(signals, "_set_handler", process.python_signal)
    monkeypatch.setattr(signals, "_get_handler", lambda number: process.in_python.get(number, DEFAULT))
    monkeypatch.setattr(signals, "_Library", lambda _: process)
    monkeypatch.setattr(signals, "kill", lambda _, number: process.python_raise(number))
    process.signals = signals.Signals(process)
    return process


def of_the_project(*_):
    pass


def test_sigterm_is_left_alone_until_there_is_data_to_lose(process):
    assert SIGTERM not in process.in_python
    process.signals.hold_sigterm()
    assert callable(process.in_python[SIGTERM]) and process.file(requests.HOLDS_SIGTERM).exists()
    assert process.in_python[SIGTERM] == signal.SIG_DFL  # as the project sees it


def test_sigterm_saves_undisturbed_and_then_has_its_usual_effect(process):
    process.signals.hold_sigterm()
    process.while_saving = lambda: process.happened.append((process.in_c[SIGTERM], process.in_c[FORCE]))
    process.in_python[SIGTERM](SIGTERM, None)
    assert process.happened == [(IGNORE, IGNORE), "saved", "signal 15 met handler 0"]


def test_sigterm_ends_the_process_even_if_the_save_fails(process, monkeypatch):
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    process.signals.hold_sigterm()
    process.while_saving = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        process.in_python[SIGTERM](SIGTERM, None)
    assert process.happened == ["signal 15 met handler 0"]


@pytest.mark.parametrize(("in_python", "in_c"), [(of_the_project, PYTHONS), (IGNORE, IGNORE), (DEFAULT, A_LIBRARYS)])
def test_a_handler_that_is_there_already_stays(process, in_python, in_c):
    process.in_python[SIGTERM], process.in_c[SIGTERM] = in_python, in_c
    process.signals.hold_sigterm()
    assert process.in_python[SIGTERM] is in_python and process.in_c[SIGTERM] == in_c
    assert not process.file(requests.HOLDS_SIGTERM).exists()


def test_the_project_can_replace_the_handler_and_putting_the_default_back_restores_ours(process):
    process.signals.hold_sigterm()
    earlier = process.module.signal(SIGTERM, of_the_project)
    assert type(earlier) is int and earlier == DEFAULT
    assert not process.file(requests.HOLDS_SIGTERM).exists()
    assert process.module.signal(SIGTERM, earlier) is of_the_project
    assert process.file(requests.HOLDS_SIGTERM).exists()


def test_requests_are_still_answered_after_the_project_has_reset_every_signal(process):
    process.module.signal(WAKE, DEFAULT)
    process.request(requests.SAVE)
    assert process.happened == ["saved"]


def test_a_process_cannot_be_forced_while_it_answers_and_busy_threads_get_their_interval_back(process):
    interval = sys.getswitchinterval()
    process.while_saving = lambda: process.happened.append(process.in_c[FORCE])
    process.request(requests.SAVE)
    assert process.happened == [IGNORE, "saved"]
    assert (process.in_c[FORCE], sys.getswitchinterval()) == (process.force_handler, interval)


@pytest.mark.parametrize(
    ("kind", "handler", "happened", "afterwards"),
    [
        (requests.PING, "ours", [], PYTHONS),
        (requests.TERM, "ours", ["saved", "waited 5 s"], DEFAULT),
        (requests.TERM, "a library's", ["saved", "waited 0.2 s"], A_LIBRARYS),
        (requests.TERM, "the project's", [], PYTHONS),
        (requests.KILL, "the project's", ["saved", "waited 5 s"], PYTHONS),
    ],
)
def test_a_process_that_is_about_to_end_saves_and_waits_for_the_signal(process, kind, handler, happened, afterwards):
    process.signals.hold_sigterm()
    if handler == "a library's":
        process.in_c[SIGTERM] = A_LIBRARYS
    elif handler == "the project's":
        process.module.signal(SIGTERM, of_the_project)
    process.request(kind)
    assert (process.happened, process.in_c[SIGTERM]) == (happened, afterwards)


def test_raising_sigterm_saves_first(process):
    process.signals.hold_sigterm()
    process.module.raise_signal(SIGTERM)
    assert process.happened == ["saved", "signal 15 met handler 0"]


@pytest.mark.parametrize(
    ("target", "number", "holds", "asked"),
    [
        (OTHER, SIGTERM, True, [([OTHER], requests.TERM)]),
        (-77, SIGTERM, True, [([OTHER], requests.TERM)]),
        (-78, SIGTERM, True, []),
        (OTHER, SIGTERM, False, []),
        (OTHER, signal.SIGINT, True, []),
        (OTHER, SIGKILL, False, [([OTHER], requests.KILL)]),
    ],
)
def test_a_sender_asks_its_target_to_save_only_if_the_signal_would_lose_data(
    process, monkeypatch, target, number, holds, asked
):
    made = []
    monkeypatch.setattr(requests, "ask", lambda _launch, pids, kind, _seconds: made.append((pids, kind)))
    monkeypatch.setattr(signals, "_can_answer", lambda _: True)
    monkeypatch.setattr(signals, "_group", {OTHER: 77}.get)
    registry.append(registry.new_entry(process.launch, OTHER))
    if holds:
        process.file(requests.HOLDS_SIGTERM, OTHER).touch()
    process.signals.before_kill(target, number)
    assert made == asked


def test_at_exit_no_signal_leads_into_python_any_more(process):
    process.signals.hold_sigterm()
    process.signals.close()
    assert (process.in_c[SIGTERM], process.in_c[FORCE]) == (DEFAULT, IGNORE)
    assert not process.file(requests.HOLDS_SIGTERM).exists()


def test_the_projects_handler_runs_after_our_work_and_its_error_is_known_as_its_own():
    def handler(*_):
        raise TimeoutError

    earlier, happened = signal.signal(signal.SIGUSR2, handler), []
    try:
        with pytest.raises(TimeoutError) as raised, signals.PostponedHandlers():
            signal.pthread_kill(threading.get_ident(), signal.SIGUSR2)
            happened.append("our work")
        assert (happened, events.from_signal_handlers) == (["our work"], [raised.value])
    finally:
        signal.signal(signal.SIGUSR2, earlier)
        events.from_signal_handlers.clear()


def test_without_torch_a_request_for_stacks_gives_only_those(process):
    process.request(requests.STACKS)
    assert "in test_without_torch" in process.file(requests.ANSWER).read_text()
    assert not process.file(requests.COLLECTIVES).exists() and process.happened == []


@pytest.fixture
def torch_extension(monkeypatch):
    world = SimpleNamespace(rank=lambda: 3)
    c10d = SimpleNamespace(GroupMember=SimpleNamespace(WORLD=world), _world=SimpleNamespace(pg_group_ranks={}))
    extension = SimpleNamespace(_dump_fr_trace_json=lambda: b"{}")
    monkeypatch.setitem(sys.modules, "torch.distributed.distributed_c10d", c10d)
    monkeypatch.setitem(sys.modules, "torch._C._distributed_c10d", extension)
    return extension


def test_a_flight_record_that_is_slow_to_come_holds_up_neither_the_stacks_nor_the_save(process, torch_extension):
    may_answer = threading.Event()
    torch_extension._dump_nccl_trace_json = lambda: may_answer.wait(60) and b"{}"
    process.request(requests.STACKS)
    record = process.file(requests.COLLECTIVES)
    assert (process.happened, record.read_text()) == (["saved so far"], "")
    may_answer.set()
    assert eventually(record.read_text)
    assert collectives.read(registry.Log(record).last(registry.DATA), "", 1).rank == 3


def test_a_torch_whose_names_have_changed_gives_no_record(process, torch_extension):
    del sys.modules["torch.distributed.distributed_c10d"]._world
    process.request(requests.STACKS)
    assert eventually(lambda: not process.file(requests.COLLECTIVES).exists())


def test_a_fork_of_a_rank_gives_no_record(process, torch_extension):
    for callback in process.in_forked_child:
        callback()
    process.request(requests.STACKS)
    assert not process.file(requests.COLLECTIVES).exists()
