"""A lane in which the tests run side by side, on four played-back GPUs."""

from gpu_playback import write_tool
from soak.lane import Lane

_SETTINGS = """\
devices = "all"
backend = "gloo"
per-test.devices = { attribute = "gpus", default = 1 }
"""


class PackedLane(Lane):
    """Every stage is packed, so a fault strikes one launch while others run."""

    name = "packing"
    can_use_hosts = False

    def __init__(self, folder, nox):
        super().__init__(folder, nox)
        tools = write_tool(folder.with_name(f"{folder.name}-gpus"), gpus=4).parent
        project = self._project
        project.env |= {"PATH": f"{tools}:{project.env['PATH']}", "NOX_STAGES_LEASES": str(tools)}
        project.write({"pyproject.toml": project.read("pyproject.toml") + _SETTINGS})
        project.write(
            {"tests/distributed/test_planted.py": project.read("tests/distributed/test_planted.py") + "gpus = 2\n"}
        )
