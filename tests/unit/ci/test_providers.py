import pytest

import workflows
from calls import call, record
from nox_stages.ci import generated_files, providers
from nox_stages.ci.events import Event
from nox_stages.ci.pipeline import GeneratedFile
from nox_stages.ci.provider import Provider
from nox_stages.commands.ci_gate import gate
from nox_stages.commands.ci_generate import generate
from nox_stages.plan.invocation import CiRun
from nox_stages.results import store
from nox_stages.util.errors import StageError
from projects import PASSING, REPOSITORY


@pytest.mark.parametrize(
    "name", ["GITHUB_RUN_ID", "CI_PIPELINE_ID", "BUILDKITE_BUILD_NUMBER", "BUILD_BUILDID", "BUILD_NUMBER"]
)
@pytest.mark.parametrize(("text", "number"), [("42", 42), ("0", 0), ("9" * 30, 10**18 - 1), ("4a", None)])
def test_each_services_run_number_is_read(name, text, number):
    assert providers.current_run({name: text}) == CiRun(number=number)


def test_a_providers_run_comes_before_other_run_numbers():
    env = {"GITHUB_ACTIONS": "true", "GITHUB_SHA": "abc", "BUILD_NUMBER": "2"}
    run = providers.current_run(env)
    assert (run.number, run.commit) == (2, "abc")
    assert providers.current_run(env | {"GITHUB_RUN_ID": "1"}).number == 1


@pytest.mark.parametrize("key", [provider.key for provider in providers.PROVIDERS])
def test_only_its_package_and_the_table_name_a_service(key):
    source = REPOSITORY / "tasks/nox_stages"
    paths = [path for pattern in ("*.py", "*.html") for path in source.rglob(pattern)]
    naming = {path.relative_to(source).as_posix() for path in paths if key.encode() in path.read_bytes().lower()}
    naming.discard("environments/sources.py")  # it knows the services' folders as files that no build reads
    assert {name for name in naming if not name.startswith(f"ci/{key}/")} == {"ci/providers.py"}


class Other(Provider):
    key, name, own_files = "other", "Other", ("other.yml",)
    path = "other.yml"
    default_runners = {"linux": ("penguin",)}  # noqa: RUF012

    def check_settings(self, stage):
        if stage.ci.cache:
            yield "ci.cache", "is not supported by Other"

    def runner_system(self, label):
        return None

    def pipeline_file(self, pipeline):
        jobs = {job.id: list(job.runner) for job in pipeline.jobs}
        return GeneratedFile(pipeline.repository / "other.yml", generated_files.as_yaml(jobs))

    def is_hosted(self, runner):
        return True

    def finish(self, pipeline):
        pass

    def current_run(self, env):
        return None

    def log(self, env):
        return None

    def event(self, env):
        return Event("push")


def test_another_provider_needs_only_its_line_in_the_table(here, monkeypatch):
    monkeypatch.setattr(providers, "PROVIDERS", (*providers.PROVIDERS, Other()))
    monkeypatch.setenv("NOX_STAGES_NEEDS", '{"unit": {"result": "cancelled"}}')
    tests = {"tests/test_it.py": PASSING, "tests/e2e/test_e2e.py": PASSING}
    settings = f'[tool.nox-stages]\n{workflows.PINNED}ci.provider = "other"\nstages.e2e.ci.on = ["pull-request"]\n'
    generate(call(here.make(tests, settings)))
    assert here.read("other.yml").endswith("unit:\n  - penguin\ne2e:\n  - penguin\n")
    assert not (here.root / ".github").exists()

    store.write(here.root / "stage-results/runs/unit_py3", record("unit"))
    with pytest.raises(StageError, match="for 1 reason:\nunit: its job was cancelled"):
        gate(call(here))
    with pytest.raises(StageError, match=r"ci\.cache: is not supported by Other"):
        call(here.make(tests, f'{settings}ci.cache = ["data"]'))
