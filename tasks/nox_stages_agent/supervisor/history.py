"""What has become of one test so far."""

Process = tuple[int, str | None]  # a launch, and an xdist worker in it

GAVE_UP = ("skipped", "xfailed")


class History:
    """The defaults stand on the class, which keeps tens of thousands of these small and quick to make."""

    outcome = ""  # empty until it has run
    process: Process | None = None  # where it last ran
    failures = 0  # launches in which it used up an attempt
    failures_as_guest = 0
    is_failing = False  # in a way that no list entry excuses
    is_final = False  # it must not run again
    ends_process = False
    # It may have skipped for lack of the tests before it: those of its file, or all.
    needs_its_file = needs_all_before = False
    lacked_its_file = False  # as `needs_its_file`, but only once a retry or all GPUs have not made it run
    follows_failure = False  # it skipped after a test that will be retried
    gets_all_gpus = False  # since it skipped, or was not collected, with fewer
    skip_reason: str | None = None  # its last with fewer

    @property
    def is_untried(self) -> bool:
        return not (self.outcome or self.is_final)

    @property
    def will_retry(self) -> bool:
        return self.is_failing and not self.is_final

    @property
    def may_come_along(self) -> bool:
        return not (self.is_final or self.ends_process)

    @property
    def may_run_again(self) -> bool:
        return bool(self.outcome) and self.may_come_along

    @property
    def may_hide_failure(self) -> bool:
        return self.outcome in GAVE_UP and not self.is_final
