"""A Nox on a real terminal, at which a test types."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time


class AtTerminal:
    def __init__(self, project, *words):
        self._ours, self._theirs = os.openpty()
        self.resize(100, 30)
        self._mode = termios.tcgetattr(self._theirs)
        self._unread = self.output = ""
        env = {name: value for name, value in project.env.items() if name != "COLUMNS"} | {"TERM": "xterm"}
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self._theirs)
        command = ["setsid", "--ctty", sys.executable, "-m", "nox", "--nocolor", *words]
        self.process = subprocess.Popen(command, cwd=project.root, env=env, **streams)

    def resize(self, columns, lines):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def _read(self):
        while select.select([self._ours], [], [], 0.05)[0]:
            text = os.read(self._ours, 65536).decode(errors="replace")
            self._unread += text
            self.output += text

    def expect(self, pattern, within=120):
        """Waits for output after that which was last expected."""
        deadline = time.monotonic() + within
        while not (found := re.search(pattern, self._unread)):
            assert time.monotonic() < deadline, f"{pattern!r} did not come:\n{self.output[-3000:]}"
            self._read()
        self._unread = self._unread[found.end() :]
        return found

    def type(self, keys, then=""):
        os.write(self._ours, keys.encode())
        return self.expect(then, 30)

    def finish(self, within=60):
        """Returns the exit status. The terminal must be as it was."""
        deadline = time.monotonic() + within
        while self.process.poll() is None:
            assert time.monotonic() < deadline, f"Nox is still running:\n{self.output[-3000:]}"
            self._read()
        self._read()
        assert termios.tcgetattr(self._theirs) == self._mode
        os.close(self._ours), os.close(self._theirs)
        return self.process.returncode
