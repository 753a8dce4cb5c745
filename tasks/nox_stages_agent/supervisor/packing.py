"""Decides which batch starts next, and on which GPUs. It does no waiting, so its tests run on a fake clock.

Batches wait in one queue for each kind. A queue goes first if its tests take the whole machine; then if its next batch
is so long that it would end last; and then by size, since small tests fill the gaps that large ones leave.

A launch for a *pooled* batch goes on with further batches of its queue. pytest must know the next test to tell which
fixtures to tear down, so such a launch always has one more batch *reserved*. It loses that batch, and ends, if it is in
the way of a queue that goes first, or if idle GPUs would get the batch done sooner.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import NamedTuple

from nox_stages_agent.protocol import topology
from nox_stages_agent.protocol.needs import Gpus, Needs
from nox_stages_agent.protocol.nox_messages import Purpose

_LONG_SECONDS = 2  # a shorter batch is never worth a change of processes


class Batch(NamedTuple):
    """Tests that run in one process, in this order."""

    tests: list[str]
    purpose: Purpose = "continue"
    due: int = 0  # how many of the tests it is for; the rest come along
    serial: bool = False  # some need each other, so xdist must not part them
    files: list[str] | None = None  # the paths to collect; None for all of the stage's
    reason: str = ""  # why tests that have not run get a fresh process
    needs: Needs | None = None  # None for all that the stage has
    pool: int | None = None  # batches with the same pool and needs may follow each other in one process
    seconds: float = 0  # as far as that is known


class Slot(NamedTuple):
    """A launch's share of the machine."""

    lane: int = 0  # from 1, and different for launches that run at once; 0 where they never do
    gpus: tuple[int, ...] = ()


_Kind = tuple[Needs | None, int | None]
_Priority = tuple[bool, float, int, int]


class _Holder:
    """A launch that is running."""

    def __init__(self, slot: Slot, batch: Batch, now: float) -> None:
        self.slot = slot
        self.batch = batch
        self.reserved: Batch | None = None
        self.started = now
        self.batch_started: float | None = None  # None while it collects


def _kind_of(batch: Batch) -> _Kind:
    return batch.needs, batch.pool


def _size_of(batch: Batch) -> int:
    return batch.needs.devices if batch.needs else 0


def _work_in(batch: Batch) -> float:
    return batch.seconds * max(1, _size_of(batch))


class Packer:
    def __init__(self, gpus: Gpus, limit: int | None, now: Callable[[], float]) -> None:
        """`limit` is the most launches at once. Without one, the GPUs decide, and one launch may run without any."""
        self._gpus, self._now = gpus, now
        self.limit = limit
        self._queues: dict[_Kind, deque[Batch]] = {}
        self._holders: dict[int, _Holder] = {}  # by launch
        self._in_the_way: list[_Holder] = []  # of a queue that goes first, when `start` last looked
        self._waiting_work = 0.0  # in GPU-seconds
        self._start_up_seconds = 0.0
        self._groups: dict[tuple[tuple[int, ...], int], tuple[int, ...]] = {}

    @property
    def is_idle(self) -> bool:
        return not (self._queues or self._holders)

    def runs_alone(self, needs: Needs | None) -> bool:
        """Whether two launches with these needs can never run at once."""
        if needs is None or needs.alone or self.limit == 1:
            return True
        return 2 * needs.devices > self._gpus.total if needs.devices else self.limit is None

    def add(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._queues.setdefault(_kind_of(batch), deque()).append(batch)
            self._waiting_work += _work_in(batch)

    def add_first(self, batch: Batch) -> None:
        self._queues.setdefault(_kind_of(batch), deque()).appendleft(batch)
        self._waiting_work += _work_in(batch)

    def clear(self) -> None:
        self._queues.clear()
        self._waiting_work = 0
        for holder in self._holders.values():
            holder.reserved = None

    def remove(self, like: Batch, condition: Callable[[Batch], bool]) -> list[Batch]:
        """Take those that meet a condition out of a batch's queue."""
        queue = self._queues.pop(_kind_of(like), ())
        self._waiting_work -= sum(map(_work_in, queue))
        self.add(batch for batch in queue if not condition(batch))
        return list(filter(condition, queue))

    def waiting_like(self, batch: Batch) -> Sequence[Batch]:
        """Those that a launch for `batch` may go on with."""
        return () if batch.pool is None else self._queues.get(_kind_of(batch), ())

    def start(self, launch: int) -> tuple[Batch, Slot] | None:
        """The batch for a new launch, if one may start now. Ask when a launch has finished, and now and then."""
        holders, self._in_the_way = list(self._holders.values()), []
        for batch in sorted(self._heads(), key=self._priority, reverse=True):
            if (gpus := self._fit(batch, holders)) is not None:
                return self._hold(launch, self._take(_kind_of(batch)), gpus)
            self._in_the_way = self._is_held_up_by(batch)
            if self._in_the_way:
                return None  # what starts now would be in its way too
        for holder in holders:
            if holder.reserved and self._is_slow(holder) and (gpus := self._fit(holder.reserved, holders)) is not None:
                batch, holder.reserved = holder.reserved, None
                return self._hold(launch, batch, gpus)
        return None

    def reserve(self, launch: int, is_collected: Callable[[Batch], bool]) -> Batch | None:
        """The batch that is to follow the one that a launch now begins."""
        holder, now = self._holders[launch], self._now()
        if holder.batch_started is None:
            self._start_up_seconds = now - holder.started
        holder.batch_started = now
        queue = self.waiting_like(holder.batch)
        if holder.reserved is None and queue and is_collected(queue[0]):
            holder.reserved = self._take(_kind_of(queue[0]))
        return holder.reserved

    def advance(self, launch: int) -> Batch | None:
        """A launch has finished its batch. Returns the reserved one, if it is to go on with that."""
        holder = self._holders[launch]
        if holder.reserved is None:
            return None
        holder.batch, holder.reserved = holder.reserved, None
        if holder in self._in_the_way:
            self.add_first(holder.batch)
            return None
        return holder.batch

    def finish(self, launch: int) -> None:
        if reserved := self._holders.pop(launch).reserved:
            self.add_first(reserved)

    def _heads(self) -> list[Batch]:
        return [queue[0] for queue in self._queues.values()]

    def _take(self, kind: _Kind) -> Batch:
        queue = self._queues[kind]
        batch = queue.popleft()
        if not queue:
            del self._queues[kind]
        self._waiting_work -= _work_in(batch)
        return batch

    def _hold(self, launch: int, batch: Batch, gpus: tuple[int, ...]) -> tuple[Batch, Slot]:
        # A lane keeps its warm interpreter for as long as it gets the same GPUs.
        taken = {holder.slot.lane for holder in self._holders.values()}
        lane = gpus[0] + 1 if gpus else next(lane for lane in count(self._gpus.total + 1) if lane not in taken)
        slot = Slot(0 if batch.needs is None or self.limit == 1 else lane, gpus)
        self._holders[launch] = _Holder(slot, batch, self._now())
        return batch, slot

    def _priority(self, batch: Batch) -> _Priority:
        if batch.needs is None or self.limit == 1:
            return False, 0, 0, 0  # the order is that in which they came
        devices, ranks, alone = batch.needs
        seconds_left = self._waiting_work / (self._gpus.total or self.limit or 1)
        is_long = batch.seconds > max(_LONG_SECONDS, seconds_left / 2)
        # Batches of about the same length go by size, or their processes would keep making way for each other.
        length = int(batch.seconds).bit_length() if is_long else 0
        return alone or 0 < devices == self._gpus.total, length, devices, ranks

    def _is_held_up_by(self, batch: Batch) -> list[_Holder]:
        """The launches of lower priority that keep the first launch of its kind from starting."""
        holders = list(self._holders.values())
        if any(_kind_of(holder.batch) == _kind_of(batch) for holder in holders):
            return []
        priority = self._priority(batch)
        lower = [holder for holder in holders if self._priority(holder.batch) < priority]
        if not lower or self._fit(batch, holders) is not None:
            return []
        others = [holder for holder in holders if holder not in lower]
        return lower if self._fit(batch, others) is not None else []

    def _is_slow(self, holder: _Holder) -> bool:
        """Whether a new process would be ready before this one has finished its batch."""
        if holder.batch_started is None:
            return False
        elapsed = self._now() - holder.batch_started
        if elapsed < holder.batch.seconds:
            return holder.batch.seconds - elapsed > self._start_up_seconds
        return elapsed - holder.batch.seconds > self._start_up_seconds

    def _fit(self, batch: Batch, holders: list[_Holder]) -> tuple[int, ...] | None:
        """The GPUs that it would get beside these launches. None if it must wait."""
        all_needs = [batch.needs, *(holder.batch.needs for holder in holders)]
        if holders and any(needs is None or needs.alone for needs in all_needs):
            return None
        if self.limit is not None and len(holders) >= self.limit:
            return None
        size = _size_of(batch)
        if size == 0:
            is_second = any(not holder.slot.gpus for holder in holders)
            return None if self.limit is None and is_second else ()
        taken = {gpu for holder in holders for gpu in holder.slot.gpus}
        free = tuple(gpu for gpu in range(self._gpus.total) if gpu not in taken)
        if len(free) < size:
            return None
        links = self._gpus.links
        if not links:
            return free[:size]
        group = self._best_group(free, size)
        best_of_all = self._best_group(tuple(range(self._gpus.total)), size)
        is_worth_waiting = topology.is_linked(best_of_all, links) and not topology.is_linked(group, links)
        return None if is_worth_waiting else group

    def _best_group(self, free: tuple[int, ...], size: int) -> tuple[int, ...]:
        if (free, size) not in self._groups:
            self._groups[free, size] = topology.best_group(free, size, self._gpus.links)
        return self._groups[free, size]
