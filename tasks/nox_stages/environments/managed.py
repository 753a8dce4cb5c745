"""The base of the back ends that build environments: where each is kept, and the locks that guard it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nox_stages.environments import inputs
from nox_stages.environments.backend import Backend, Environment
from nox_stages.environments.installer import BuildTarget, Installer, source_to_install
from nox_stages.environments.refresh import STAMP, Refresh
from nox_stages.places.place import Place
from nox_stages.plan.install import InstallPlan
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.util import files, locks


def folder_of(place: Place, plan: Plan) -> Path:
    checkout = source_to_install(plan)  # each run has its own
    parts = [plan.install.name, files.digest(checkout.name.encode())[:8] if checkout else "", place.key]
    return place.project.work_dir / "envs" / "_".join(filter(None, parts))


class ManagedBackend(Backend, Installer):
    def is_missing(self, place: Place, plan: Plan) -> bool:
        return not (folder_of(place, plan) / STAMP).exists()

    def input_files(self, project: Project, plan: InstallPlan) -> list[Path]:
        dependencies = [dependency.path for dependency in self.local_dependencies(project, plan)]
        return [*inputs.describing_files(project, plan), *self.own_files(project, plan), *dependencies]

    def complete(self, place: Place, plan: Plan, policy: Policy, env: Mapping[str, str]) -> Plan:
        """The plan with what only the back end can add, once the place is open."""
        return plan

    @contextmanager
    def provide(self, place: Place, plan: Plan, policy: Policy) -> Iterator[Environment]:
        env = self.installer_env(place, plan)
        plan = self.complete(place, plan, policy, env)
        folder = folder_of(place, plan)
        timeout = plan.stage.timeout + plan.install.settings.timeout
        preparing, in_use = folder.with_name(f"{folder.name}.lock"), folder.with_name(f"{folder.name}.users")
        with ExitStack() as stack:
            with locks.exclusive(preparing, "another Nox that is preparing the environment", timeout):
                environment = Refresh(self, BuildTarget(place, plan, policy, folder, env), in_use, timeout).run(stack)
                stack.enter_context(locks.shared(in_use, "the environment", timeout))
            yield environment
