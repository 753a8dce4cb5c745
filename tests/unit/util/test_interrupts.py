import signal

import pytest

from nox_stages.util import interrupts


class SignalledInFinalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_that_a_finalizer_swallowed_is_raised_later(monkeypatch):
    monkeypatch.setattr(interrupts, "_drop_unread_output", lambda thread: None)
    with interrupts.as_keyboard_interrupt(with_parent=False):
        interrupts.raise_if_lost()
        SignalledInFinalizer()
        with pytest.raises(KeyboardInterrupt):
            interrupts.raise_if_lost()
    interrupts.raise_if_lost()
