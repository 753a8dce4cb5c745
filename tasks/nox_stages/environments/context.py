"""What a stage runs on: its plan, an open place and a ready environment."""

import msgspec

from nox_stages.environments.backend import Environment
from nox_stages.places.place import Place
from nox_stages.plan.plan import Plan
from nox_stages.project import workspace
from nox_stages.project.layout import InstalledProject
from nox_stages.project.project import Project


class StageContext(msgspec.Struct, frozen=True):
    plan: Plan  # includes the devices, once they are leased
    place: Place
    environment: Environment

    def own_projects(self) -> list[tuple[Project, InstalledProject | None]]:
        """The project, and the members of its uv workspace that are installed, each with what it installed."""
        project, info = self.place.project, self.environment.info
        members = {member.resolve(): member for member in workspace.members(project.root, project.tool("uv"))}
        found = [(project, info.layout)]
        for folder, installed in info.local.items():
            path = self.place.outside(folder)
            if path and path.resolve() in members:
                found.append((project.at(members[path.resolve()]), installed))
        return found
