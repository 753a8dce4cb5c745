"""What a stage runs on: its plan, an open place and a ready environment."""

import msgspec

from nox_stages.environments.backend import Environment
from nox_stages.places.place import Place
from nox_stages.plan.plan import Plan
from nox_stages.project.layout import InstalledProject
from nox_stages.project.project import Project


class StageContext(msgspec.Struct, frozen=True):
    plan: Plan  # includes the devices, once they are leased
    place: Place
    environment: Environment

    def own_projects(self) -> list[tuple[Project, InstalledProject | None]]:
        """The project, and the members of its uv workspace that are installed, each with what it installed."""
        return self.environment.info.own_projects(self.place)
