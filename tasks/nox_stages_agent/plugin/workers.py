"""What xdist's controller does for the stage."""

import os
import socket
from contextlib import ExitStack
from typing import Any

import pytest

from nox_stages_agent.compat import pytest_internals
from nox_stages_agent.plugin.link import SupervisorLink
from nox_stages_agent.protocol.job import PLUGIN
from nox_stages_agent.protocol.pytest_messages import WorkerDown

_SET_VARIABLES = "import os; os.environ.update(channel.receive())"


class Workers:
    """A pytest plugin. `port` is the MASTER_PORT that the stage chose, if it chose one."""

    def __init__(self, config: pytest.Config, link: SupervisorLink, port: str | None) -> None:
        self._config, self._link, self._port = config, link, port
        self._free_ports: list[int] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: list[object]) -> None:
        # Under `--dist=each` the workers are the ranks of one group, and meet at one port.
        if self._port and os.environ.get("MASTER_PORT") == self._port and self._config.option.dist != "each":
            with ExitStack() as stack:
                probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in specs]
                self._free_ports = [probe.getsockname()[1] for probe in probes]

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        variables = {"PYTEST_PLUGINS": ",".join(filter(None, [os.environ.get("PYTEST_PLUGINS"), PLUGIN]))}
        if self._free_ports:
            variables["MASTER_PORT"] = str(self._free_ports.pop())
        channel = gateway.remote_exec(_SET_VARIABLES)
        channel.send(variables)
        channel.waitclose()  # the supervisor holds the limit

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and not hasattr(node, "workeroutput"):
            self._link.send(WorkerDown(node.gateway.id, pytest_internals.worker_status(node)))
