"""A stage that runs a command, on one process or on each rank. It is one test."""

from nox_stages_agent import system
from nox_stages_agent.supervisor.referee import Referee, Trial


class Command(Referee):
    def begin(self) -> None:
        assert self.job.command
        self.trials[None] = Trial(self.job.command, self.now(), self.job.test_timeout)

    def rank_ended(self, rank: int, status: int | None) -> None:
        self.ended[rank] = self.how_it_ended(status)
        trial = self.trials[None]
        if entry := self.entries.get(rank):
            name = f"rank {rank}" if self.job.ranks else "the command"
            self.emit("runner", entry=entry, name=name, must_save=status == 0)
        if status == 0:
            trial.parts[rank] = self.part(rank, "passed", "")
            return
        outcome = "crashed" if status is None or system.died(status) else "failed"
        message = f"the command {self.ended[rank]}"
        trial.parts[rank] = self.part(rank, outcome, message, text=self.last_output(rank), at=self.now())
        self.start_grace()

    def check_limits(self) -> None:
        for trial in list(self.trials.values()):
            if self.give_up_at is None:
                if self.is_late(trial):
                    self.time_out(trial, self.stop_all())
            elif self.now() > self.give_up_at:
                self.abandon(trial, self.stop_all(), "stopped", "was still running, and was stopped")

    def conclude(self) -> None:
        for trial in list(self.trials.values()):
            self.record(trial)
