import pytest

from calls import call
from nox_stages.util.errors import StageError

ON_GITLAB = 'ci.provider = "gitlab"\n'


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('ci.provider = "gitlub"', 'ci.provider: there is no provider "gitlub". Did you mean'),
        ('ci.on = ["tags"]', 'Did you mean "tag"'),
        ('ci.on = ["tag:v*.*"]', "the start of one and then *"),
        ('ci.env.pull_request.A = "1"', 'ci.env.pull_request: "pull_request" is neither an event'),
        ('ci.env.push.RANK = "1"', "RANK is set by nox-stages"),
        ('ci.env.push.A = "${{ secrets.A }}"', "use `ci.secrets`"),
        ('ci.branch = ["release/*"]', "must begin with the name of the default branch"),
        ('ci.branch = ["main", "v[0-9]"]', "the only wildcards are * and **"),
        ('ci.paths = ["!docs"]', "use `ci.paths-ignore`"),
        ('ci.paths-ignore = ["*.{md,rst}"]', "ci.paths-ignore: '*.{md,rst}' contains {"),
        ('ci.paths = ["src**"]', "** must come first or after a slash"),
        ('ci.skip-label = "A"\nci.require-label = "a"', "no pull request would run"),
        ('stages.unit.ci.share-job = ["runner"]', "Choose from python, deps, world-size"),
        ('ci.system-packages.mac = ["a"]', "Did you mean macos"),
        ('ci.system-packages.windows = ["-a"]', "not the name of a package"),
        ('ci.credentials = { username = "a", secret = "hunter 2" }', "and not its value"),
        ('ci.setup = [{ run = "nox -s doctor" }]', "runs before Nox is installed"),
        ("stages.unit.ci.gate-setup = []", "describes the whole workflow"),
        (ON_GITLAB + 'ci.paths-ignore = ["docs"]', "ci.paths-ignore: is not supported on GitLab"),
        (ON_GITLAB + 'ci.container-options = ["--gpus=all"]', "ci.container-options: is not supported"),
        (ON_GITLAB + 'ci.credentials = { username = "a", secret = "B" }', "ci.credentials: is not supported"),
        (ON_GITLAB + 'ci.cache = ["~/.cache/a"]', "ci.cache: GitLab cannot cache ~/.cache/a"),
        (ON_GITLAB + 'ci.gate-after = [{ uses = "a/b@v1" }]', "ci.gate-after: a step's `uses` is not supported"),
        (ON_GITLAB + 'ci.before = [{ run = "echo ${{ vars.A }}" }]', "ci.before: on GitLab a step is a line"),
        (ON_GITLAB + 'platforms = ["macos"]', "ci.runners: GitLab has no default runner"),
        (ON_GITLAB + 'ci.runners = ["saas-windows-medium-amd64"]', "need a POSIX shell"),
        (ON_GITLAB + 'ci.runners = ["$POOL"]', "ci.runners: a tag on GitLab cannot contain $"),
    ],
)
def test_a_key_is_refused_by_name(here, settings, message):
    with pytest.raises(StageError) as caught:
        call(here.make({}, f"[tool.nox-stages]\n{settings}"))
    assert message in str(caught.value)
