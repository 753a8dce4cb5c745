"""The table of CI providers, and detection of the one that is running this process."""

from collections.abc import Mapping

from msgspec.structs import replace

from nox_stages.ci.github.provider import GitHub
from nox_stages.ci.gitlab.provider import GitLab
from nox_stages.ci.provider import Provider, parse_run_number
from nox_stages.plan.invocation import CiRun
from nox_stages.util.ci_log import CiLog
from nox_stages.util.errors import StageError

PROVIDERS: tuple[Provider, ...] = (GitHub(), GitLab())  # the first is the default

# Services without a provider still seed runs: Buildkite, Azure and Jenkins.
_OTHER_RUN_NUMBERS = ("BUILDKITE_BUILD_NUMBER", "BUILD_BUILDID", "BUILD_NUMBER")


def named(key: str | None) -> Provider:
    for provider in PROVIDERS:
        if key in (None, provider.key):
            return provider
    raise StageError(f"`ci.provider` must be {' or '.join(provider.key for provider in PROVIDERS)}, not {key}")


def current_run(env: Mapping[str, str]) -> CiRun:
    run = next(filter(None, (provider.current_run(env) for provider in PROVIDERS)), CiRun())
    numbers = (run.number, *(parse_run_number(env.get(name, "")) for name in _OTHER_RUN_NUMBERS))
    return replace(run, number=next((number for number in numbers if number is not None), None))


def current_log(env: Mapping[str, str]) -> CiLog:
    return next(filter(None, (provider.log(env) for provider in PROVIDERS)), CiLog())
