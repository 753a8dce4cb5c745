import re
import shlex

import pytest

import expressions
import workflows
from calls import call
from nox_stages.ci.selection import select
from nox_stages.commands.ci_generate import generate
from nox_stages.util.errors import StageError
from projects import NOXFILE, PASSING

TESTS = {"tests/test_it.py": PASSING}
ALL_TESTS = TESTS | {"tests/e2e/test_e2e.py": PASSING, "tests/distributed/test_ranks.py": PASSING}
URL = "nox-stages @ git+https://git.example/nox-stages@v1"


@pytest.fixture
def workflow(here):
    def workflow(settings="", files=TESTS, pinned=workflows.PINNED):
        generate(call(here.make(files, f"[tool.nox-stages]\n{pinned}{settings}")))
        return workflows.read(here.root)

    workflow.project = here
    return workflow


def commands(job):
    return [step["run"] for step in job["steps"] if "run" in step]


def expanded(workflow):
    return {job: workflows.expanded(workflow, job) for job in workflows.jobs_of(workflow)}


def calls(job):
    """The arguments of each call of Nox."""
    steps = [step for step in job["steps"] if step.get("run", "").startswith("uvx")]
    lines = [[step.get("env", {}).get(word[1:], word) for word in shlex.split(step["run"])] for step in steps]
    return [words[words.index("nox") + 1 :] for words in lines]


def inputs_of(job, action):
    [step] = [step for step in job["steps"] if step.get("uses", "").startswith(action)]
    return step["with"]


def with_script(*dependencies):
    return TESTS | {"noxfile.py": f"# /// script\n# dependencies = {list(dependencies)}\n# ///\n{NOXFILE}"}


def test_every_key_at_once_gives_a_valid_workflow(workflow):
    data = workflow(
        """
        python = ["3.11", "3.12"]
        ci.branch = ["trunk", "release/*"]
        ci.setup = [{ run = "git --version" }]
        ci.skip-drafts = true
        ci.paths-ignore = ["docs"]
        ci.schedules = { nightly = "0 2 * * *", weekly = "0 3 * * 6" }
        ci.gate-runner = ["self-hosted", "small"]
        [tool.nox-stages.stages.unit]
        deps = ["default", "oldest"]
        ci = { shards = 2, cache = ["~/.cache/a", "data"], system-packages = ["graphviz"], secrets = ["HF_TOKEN"] }
        [tool.nox-stages.stages.e2e]
        container = { image = "registry.example/a:1", options = ["--env=A=b c"] }
        ci.in-container = true
        ci.container-options = ["--gpus=all"]
        ci.credentials = { username = "bot", secret = "REGISTRY_TOKEN" }
        ci.checkout = { submodules = "recursive", depth = 0, lfs = true }
        ci.before = [{ run = "echo one\\necho two" }]
        ci.after = [{ run = "nox -s coverage-report" }]
        [tool.nox-stages.stages.distributed]
        world-size = [2, 4]
        ci.runners = ["pool-a", ["self-hosted", "gpu"]]
        ci.on = ["pull-request", "weekly", "tag:v*"]
        ci.skip-label = "don't"
        """,
        ALL_TESTS,
    )
    workflows.lint(workflow.project.root)
    gate, jobs = data["jobs"]["gate"], expanded(data)
    assert gate["needs"] == ["unit", "e2e", "distributed"] and len(jobs) == 8 + 2 + 8
    assert data["permissions"] == {"contents": "read"}
    assert data["on"]["schedule"] == [{"cron": "0 2 * * *"}, {"cron": "0 3 * * 6"}]
    assert data["on"]["push"] == {"branches": ["trunk", "release/*"], "tags": ["v**"]}
    assert {"labeled", "unlabeled", "ready_for_review"} < set(data["on"]["pull_request"]["types"])
    assert "merge_group" in data["on"]
    assert all(job["timeout-minutes"] for job in (gate, *jobs.values()))
    uploads = [inputs_of(job, "actions/upload-artifact") for job in (gate, *jobs.values())]
    assert len({upload["name"] for upload in uploads}) == len(uploads)
    assert all("github.run_attempt" in upload["name"] and upload["include-hidden-files"] for upload in uploads)
    assert not [command for job in data["jobs"].values() for command in commands(job) if "${{" in command]
    for step in (step for job in data["jobs"].values() for step in job["steps"] if "uses" in step):
        assert re.fullmatch(r"[\w/-]+@[0-9a-f]{40}", step["uses"])
    for job in data["jobs"].values():
        uv = inputs_of(job, "astral-sh/setup-uv")
        assert (uv["enable-cache"], uv["prune-cache"]) == ("auto", False)
        assert job["steps"]["container" in job] == {"run": "git --version"}
        assert not job.get("strategy", {}).get("fail-fast")

    unit, e2e, ranks = jobs["unit-3-11-oldest-2-2"], jobs["e2e-3-12"], jobs["distributed-3-11-w4-on-self-hosted-gpu"]
    assert calls(unit) == [
        ["-s", "ci-prepare", "--", "unit(python='3.11', deps='oldest')"],
        ["-s", "unit(python='3.11', deps='oldest')", "--", "--stage-shard", "2/2"],
    ]
    assert [step["env"].get("HF_TOKEN") for step in unit["steps"] if "env" in step] == [None, "${{ secrets.HF_TOKEN }}"]
    assert e2e["container"] == {
        "image": "registry.example/a:1",
        "options": '"--env=A=b c" --gpus=all --shm-size=8g --user=0',
        "credentials": {"username": "bot", "password": "${{ secrets.REGISTRY_TOKEN }}"},
    }
    assert e2e["permissions"] == {"contents": "read", "packages": "read"}
    assert commands(e2e)[0].startswith("command -v git ||") and commands(e2e)[2] == "echo one\necho two"
    assert calls(e2e) == [["-s", "e2e(python='3.12')", "--", "--stage-host"], ["-s", "coverage-report"]]
    assert ranks["runs-on"] == ["self-hosted", "gpu"]
    # It must find the source that e2e measured in a submodule.
    checkout = inputs_of(gate, "actions/checkout")
    assert checkout == {"persist-credentials": False, "submodules": "recursive", "fetch-depth": 0}


def test_a_matrix_supplies_whatever_differs_between_its_jobs(workflow):
    data = workflow("""
        matrix.mpi = ["mpich", "it's"]
        ci.runners = ["pool-a", ["self-hosted", "b"]]
        ci.image = "mpi:{matrix.mpi}"
        ci.before = [{ uses = "a/b@v1", with = { mpi = "{matrix.mpi}", token = "${{ secrets.A }}" } }]
        matrix.include = [{ runner = "pool-a", mpi = "mpich", timeout = 60, ci.container-options = ["--ipc=host"] }]
    """)
    assert data["jobs"]["gate"]["needs"] == ["unit"]
    assert "secrets" not in str(data["jobs"]["unit"]["strategy"])
    found = [
        (job["runs-on"], job["timeout-minutes"], *job["container"].values(), inputs_of(job, "a/b")["mpi"])
        for job in expanded(data).values()
    ]
    assert found == [
        ("pool-a", 76, "mpi:mpich", "--ipc=host --user=0", "mpich"),
        (["self-hosted", "b"], 315, "mpi:mpich", "--shm-size=8g --user=0", "mpich"),
        ("pool-a", 315, "mpi:it's", "--shm-size=8g --user=0", "it's"),
        (["self-hosted", "b"], 315, "mpi:it's", "--shm-size=8g --user=0", "it's"),
    ]


def test_what_a_matrix_cannot_supply_gets_an_entry_of_its_own(workflow):
    data = workflow('matrix.n = [1, 2]\nci.shards = 2\nci.before = [{ run = "echo ${{ vars.V{matrix.n} }}" }]')
    assert data["jobs"]["gate"]["needs"] == ["unit", "unit-group-2"]
    assert commands(data["jobs"]["unit-group-2"])[0] == "echo ${{ vars.V2 }}"


def test_no_matrix_has_more_jobs_than_github_allows(workflow):
    data = workflow("matrix.n = [1, 2]\nci.shards = 129")
    assert [len(job["strategy"]["matrix"]["include"]) for job in list(data["jobs"].values())[:-1]] == [256, 2]


def test_variants_share_a_job_unless_their_jobs_would_differ(workflow):
    settings = """
        [tool.nox-stages.stages.distributed]
        world-size = [1, 2, 8]
        timeout = 600
        install.timeout = 60
        ci.share-job = ["world-size"]
        matrix.include = [{ world-size = 8, ci.on = ["push"] }]
    """
    jobs = expanded(workflow(settings, {"tests/distributed/test_it.py": PASSING}))
    assert {job["name"]: (job["timeout-minutes"], *calls(job)) for job in jobs.values()} == {
        "distributed(world_size=1|2)": (37, ["-s", "distributed(world_size=1)", "distributed(world_size=2)"]),
        "distributed(world_size=8)": (26, ["-s", "distributed(world_size=8)"]),
    }


def test_only_a_system_with_packages_has_the_step(workflow):
    jobs = expanded(workflow('ci.runners = ["ubuntu-latest", "macos-15", "gpu"]\nci.system-packages.macos = ["a"]'))
    assert [len(calls(job)) for job in jobs.values()] == [1, 2, 2]


def test_the_gate_keeps_its_name_and_its_machine_from_what_must_not_have_them(workflow):
    gate = workflow('ci.skip-drafts = true\nci.on = ["pull-request", "tag"]\nci.gate-runner = "ours"')["jobs"]["gate"]

    def under(event, **payload):
        context = {"github": workflows.context_for(event, payload)}
        return expressions.expand([gate["name"], gate["runs-on"]], context)

    ours, theirs = ({"head": {"repo": {"full_name": name}}} for name in ("us/calc", "them/calc"))
    assert under("pull_request", pull_request=ours) == under("push") == under("merge_group") == ["ci-gate", ["ours"]]
    assert under("pull_request", pull_request=theirs) == ["ci-gate", "ubuntu-latest"]
    assert under("pull_request", pull_request=ours | {"draft": True})[0] == "ci-gate (draft)"
    assert under("push", ref="refs/tags/v1")[0] == "ci-gate (tag)"
    gate = workflow('ci.branch = ["main", "stable"]\nci.paths = ["src"]')["jobs"]["gate"]
    assert [under(event)[0] for event in ("push", "pull_request")] == ["ci-gate (push)", "ci-gate"]


def test_only_a_pull_requests_runs_replace_each_other(workflow):
    group = workflow()["concurrency"]["group"]
    for event, count in {"pull_request": 1, "push": 2, "merge_group": 2}.items():
        contexts = [{"github": workflows.context_for(event, {}) | {"run_id": number}} for number in (1, 2)]
        assert len({expressions.expand(group, context) for context in contexts}) == count


def test_a_path_that_matches_nothing_is_named(workflow, capfd):
    workflow('ci.paths = ["src", "tests/**.py", "scr/**"]')
    assert re.findall(r"(\S+) in the `ci.paths`", capfd.readouterr().err) == ["scr/**"]


def test_the_gate_fetches_the_history_that_a_threshold_on_changed_lines_needs(workflow):
    assert "fetch-depth" not in inputs_of(workflow("")["jobs"]["gate"], "actions/checkout")
    assert inputs_of(workflow("report.diff-fail-under = 90")["jobs"]["gate"], "actions/checkout")["fetch-depth"] == 0


def test_odd_runner_names_stay_text_and_get_jobs_of_their_own(workflow):
    labels = ["a b", "a-b", "A_B", "$(x); 'y'", "1e3", "on", "-x"]
    jobs = expanded(workflow(f"ci.runners = {labels}")).values()
    assert [job["runs-on"] for job in jobs] == labels
    assert [calls(job) for job in jobs] == [[["-s", "unit", "--", "--stage-label", label]] for label in labels]
    assert "runner: '1e3'" in workflow.project.read(workflows.WORKFLOW)


def test_a_stage_called_gate_keeps_its_job(workflow):
    jobs = workflow('stages.gate.command = ["true"]')["jobs"]
    assert [expressions.expand(job["name"], {}) for job in jobs.values()] == ["unit", "gate", "ci-gate"]


@pytest.mark.parametrize(
    ("settings", "runners"),
    [
        ("", ["ubuntu-latest"]),
        ('platforms = ["windows"]', ["windows-latest"]),
        (
            'platforms = ["linux"]\nci.runners = ["ubuntu-24.04", "macos-15", ["Windows"], "gpu"]',
            ["ubuntu-24.04", "gpu"],
        ),
        ("ci.on = []", []),
    ],
)
def test_platforms_choose_the_runners(workflow, settings, runners):
    assert [job["runs-on"] for job in expanded(workflow(settings)).values()] == runners


def test_tests_from_another_repository_get_only_their_own_secrets(workflow):
    source = f'source = {{ git = "https://git.example/a", rev = "{"a" * 40}" }}'
    jobs = workflow(f'ci.secrets = ["WIDE"]\n[tool.nox-stages.stages.theirs]\n{source}')["jobs"]
    assert "WIDE" in str(jobs["unit"]) and "WIDE" not in str(jobs["theirs"]) + str(jobs["gate"])


@pytest.mark.parametrize(
    ("requirement", "args"),
    [
        (".", "--with-editable ."),
        ("vendor/nox_stages-1-py3-none-any.whl", "--with ./vendor/nox_stages-1-py3-none-any.whl"),
        ("/only/on/runners.whl", "--with /only/on/runners.whl"),
        ("git+ssh://git@git.example/a@v1", "--with git+ssh://git@git.example/a@v1"),
    ],
)
def test_the_runner_installs_what_the_settings_pin(workflow, requirement, args):
    files = with_script(URL) | {"vendor/nox_stages-1-py3-none-any.whl": ""}
    jobs = workflow(files=files, pinned=f'ci.requirement = "{requirement}"')["jobs"]
    assert commands(jobs["unit"]) == [f"uvx {workflows.FROM_NOX} {args} nox -s unit"]


def test_the_runner_installs_what_the_script_metadata_pins(workflow):
    jobs = workflow(files=with_script("nox", URL, "tomli>=2,<3"), pinned="")["jobs"]
    assert commands(jobs["unit"]) == [f"uvx {workflows.FROM_NOX} --with '{URL}' --with 'tomli>=2,<3' nox -s unit"]


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        (TESTS, "", "which nox-stages to install"),
        (with_script("nox-stages") | {"nox-stages/README": ""}, "", "PyPI is not this project"),
        (TESTS, 'ci.requirement = "nox_stages==0.1"', "PyPI is not this project"),
        (TESTS, 'ci.requirement = "other @ https://git.example/a.whl"', "where nox-stages comes from"),
        (TESTS, 'ci.requirement = "./gone"', "does not exist"),
        (TESTS, 'ci.requirement = "git+https://token@git.example/a@v1"', "contains credentials"),
        (with_script(URL, "a @ git+ssh://me:secret@git.example/a"), "", "contains credentials"),
        (with_script(URL, "a @ https://git.example/${{github.head_ref}}"), "", "not a requirement"),
        (with_script(URL), 'platforms = ["macos"]\nci.runners = ["ubuntu-latest"]', "none of the `ci.runners`"),
        (with_script(URL), 'ci.image = "a:1"\nci.runners = ["macos-15"]', "container only on Linux"),
        (with_script(URL), 'matrix.a = ["${{ github.head_ref }}"]', "would evaluate"),
        (with_script(URL), 'matrix.torch = [1]\nci.share-job = ["troch"]', 'no stage has an axis "troch". Did you'),
        (with_script(URL), 'ci.needs = ["unti"]', 'neither a stage nor in `ci.jobs`. Did you mean "unit"'),
        (with_script(URL), 'ci.needs = ["a"]\nci.jobs.a = { needs = "unit", steps = [] }', "wait for each other"),
        (with_script(URL), "ci.job.continue-on-error = true", "Use `ci.allow-failure`"),
        (with_script(URL), 'ci.job.if = "false"', "the gate relies on it"),
        (with_script(URL), "ci.job.strategy.matrix.a = [1]", "the gate relies on it"),
        (with_script(URL), 'ci.job.env.NOX_STAGES_ONLY = "a"', "on which the gate relies"),
        (with_script(URL), 'ci.jobs.a = { name = "ci-gate", steps = [] }', "has the gate's name"),
        (with_script(URL), 'matrix.include = [{ runner = { name = "a" } }]', "a group of runners is written"),
        (with_script(URL), 'ci.directory = "elsewhere"', "not in elsewhere"),
        (
            with_script(URL),
            'ci.in-container = true\ncontainer = { image = "a:1", options = ["--network=host"] }',
            "GitHub does not start a job's container with --network=host",
        ),
    ],
)
def test_refusals_write_nothing(workflow, files, settings, message):
    with pytest.raises(StageError, match=message):
        workflow(settings, files, pinned="")
    assert not (workflow.project.root / ".github").exists()


def test_check_shows_a_diff_and_changes_nothing(workflow, capfd):
    workflow()
    project, path = workflow.project, workflow.project.root / workflows.WORKFLOW
    path.write_bytes(written := path.read_bytes().replace(b"\n", b"\r\n"))
    generate(call(project, "--check", "-k", "chunk", "--cache-clear"))
    project.write({"tests/e2e/test_new.py": PASSING})
    with pytest.raises(StageError, match="out of date"):
        generate(call(project, "--check"))
    assert "\n+  e2e:\n" in capfd.readouterr().out
    for typo in ("--chekc", "check", "-check", "--check=yes"):
        with pytest.raises(StageError, match="Did you mean --check"):
            generate(call(project, typo))
    assert path.read_bytes() == written
    path.unlink()
    with pytest.raises(StageError, match="is missing"):
        generate(call(project, "--check"))


def test_files_that_the_project_wrote_are_kept(workflow):
    own = {workflows.WORKFLOW: "name: mine\n", ".github/actionlint.yaml": "paths: {}\n"}
    workflow('ci.runners = ["gpu"]', TESTS | own)
    assert workflow.project.read(f"{workflows.WORKFLOW}.1.bak") == "name: mine\n"
    assert workflow.project.read(".github/actionlint.yaml") == "paths: {}\n"


def test_a_project_in_a_folder_of_its_repository(workflow, capfd):
    project = workflow.project
    top = type(project)(project.root.parent).write({"README": ""})
    top.commit()
    generate(call(project.make(TESTS, f'[tool.nox-stages]\n{workflows.PINNED}ci.branch = "trunk"')))
    warnings = capfd.readouterr().err
    assert 'set ci.directory = "project"' in warnings and "no branch trunk" in warnings
    settings = 'ci.directory = "project/"\nci.cache = ["data", "!data/big", "~/.cache/a"]'
    generate(call(project.make(TESTS, f"[tool.nox-stages]\n{workflows.PINNED}{settings}")))
    assert "no branch" not in capfd.readouterr().err
    unit = workflows.read(top.root)["jobs"]["unit"]
    assert [step["working-directory"] for step in unit["steps"] if "run" in step] == ["project"]
    assert inputs_of(unit, "actions/upload-artifact")["path"] == "project/stage-results/runs"
    cached = [step["with"]["path"] for step in unit["steps"] if "cache/save" in step.get("uses", "")]
    assert cached == ["project/data\n!project/data/big", "~/.cache/a"]


ORDERED = """
    ci.schedules.weekly = "0 3 * * 6"
    ci.gate-runner = { group = "small" }
    ci.jobs.image = { runs-on = "ubuntu-latest", steps = [{ run = "make image" }] }
    stages.unit.ci = { shards = 2, on = ["pull-request", "push"], job.strategy.max-parallel = 1 }
    stages.e2e.ci = { needs = ["unit", "image"], on = ["push", "weekly"] }
    [tool.nox-stages.stages.distributed.ci]
    needs = ["e2e"]
    allow-failure = true
    runners = [{ group = "big", labels = ["a100"] }, { group = "small" }]
    job = { environment = "cluster", permissions.id-token = "write", services.redis.image = "redis:7" }
"""


def test_keys_of_githubs_own_and_runner_groups(workflow):
    data = workflow(ORDERED, ALL_TESTS)
    workflows.lint(workflow.project.root)
    assert data["jobs"]["unit"]["strategy"]["max-parallel"] == 1
    big, small = (job for name, job in expanded(data).items() if name.startswith("distributed"))
    assert (big["runs-on"], small["runs-on"]) == ({"group": "big", "labels": ["a100"]}, {"group": "small"})
    assert calls(big) == [["-s", "distributed", "--", "--stage-label", "big+a100"]]
    assert big["permissions"] == {"contents": "read", "id-token": "write"} and big["continue-on-error"]


def test_a_job_waits_for_what_it_needs_unless_that_is_switched_off(workflow):
    jobs = workflow(ORDERED, ALL_TESTS)["jobs"]
    ranks = "distributed-on-small"
    assert jobs[ranks]["needs"] == ["e2e", "unit", "image"] and "image" in jobs["gate"]["needs"]

    def starts(name, **results):
        needs = {needed: {"result": results.get(needed, "success")} for needed in jobs[name]["needs"]}
        return workflows.starts(jobs[name], workflows.context_for("push", {}), needs)

    assert starts("e2e") and starts("e2e", unit="skipped")
    assert not starts("e2e", image="failure") and not starts("e2e", unit="cancelled")
    assert not starts(ranks, unit="failure", e2e="skipped")


@pytest.mark.parametrize(
    ("event", "inputs", "expected", "gate"),
    [
        ("workflow_dispatch", {"event": "manual"}, "distributed image", "ci-gate"),
        ("workflow_dispatch", {"event": "manual", "stages": "unit"}, "unit", "ci-gate (chosen)"),
        ("workflow_dispatch", {"event": "manual", "stages": "E2E  unit"}, "unit e2e image", "ci-gate (chosen)"),
        ("workflow_dispatch", {"event": "weekly"}, "e2e distributed image", "ci-gate (chosen)"),
        ("schedule", {"event": "manual"}, "distributed image", "ci-gate"),  # called by another workflow
        ("push", {"event": ""}, "unit e2e distributed image", "ci-gate"),
    ],
)
def test_a_person_or_a_caller_chooses_what_runs_and_the_gate_agrees(workflow, tmp_path, event, inputs, expected, gate):
    data = workflow(ORDERED, ALL_TESTS)
    context, jobs = workflows.context_for(event, {"schedule": "1 1 * * *"}), data["jobs"]
    skipped = {name: {"result": "skipped"} for name in jobs}
    running = {name.partition("-")[0] for name, job in jobs.items() if workflows.starts(job, context, skipped, inputs)}
    assert running == {*expected.split(), "gate"}
    env = workflows.variables_for(context, tmp_path) | workflows.variables_of(data, inputs)
    assert {job.name for job in select(call(workflow.project).project, env).expected} == running - {"gate", "image"}
    assert expressions.expand(jobs["gate"]["name"], {"github": context, "inputs": inputs}) == gate


def test_check_accepts_another_layout_and_keeps_pins_that_were_moved_forward(workflow):
    settings = 'ci.before = [{ uses = "a/b@v1" }]'
    workflow(settings)
    project, text = workflow.project, workflow.project.read(workflows.WORKFLOW)
    text = re.sub(r"actions/checkout@.*", f"actions/checkout@{'c' * 40} # v99.0.0", text)
    text = re.sub(r"nox==\S+", "nox==9999.1.1", text).replace("uses: a/b@v1", 'uses: "a/b@v2"')
    project.write(
        {workflows.WORKFLOW: "---\n" + text.replace("'on':", "on:").replace("merge_group: {}", "merge_group:")}
    )
    generate(call(project, "--check"))
    unit = workflow(settings)["jobs"]["unit"]
    assert f"@{'c' * 40}" in str(unit) and "a/b@v2" in str(unit) and "nox==9999.1.1" in str(unit)
    generate(call(project, "--check"))

    project.write({workflows.WORKFLOW: project.read(workflows.WORKFLOW).replace("v99.0.0", "v1.0.0")})
    with pytest.raises(StageError, match="out of date"):
        generate(call(project, "--check"))
    unit = workflow(settings.replace("v1", "v3"))["jobs"]["unit"]
    assert f"@{'c' * 40}" not in str(unit) and "a/b@v3" in str(unit)


def test_a_bot_may_move_our_pin_and_the_projects_own_of_one_action(workflow):
    workflow('ci.before = [{ uses = "actions/checkout@v6" }]')
    project, text = workflow.project, workflow.project.read(workflows.WORKFLOW)
    text = re.sub(r"actions/checkout@\w{40}.*", f"actions/checkout@{'c' * 40} # v99.0.0", text)
    project.write({workflows.WORKFLOW: text.replace("uses: actions/checkout@v6", "uses: actions/checkout@v7")})
    generate(call(project, "--check"))


def test_an_image_gets_git_for_a_requirement_that_needs_it(workflow):
    pinned = 'ci.requirement = "nox-stages @ https://git.example/nox_stages-1-py3-none-any.whl"\n'
    for packages, has_step in (("[]", False), ('["a @ git+https://git.example/a"]', True)):
        job = workflow(f'ci.image = "a:1"\ninstall.packages = {packages}', pinned=pinned)["jobs"]["unit"]
        assert ("Install git" in str(job)) == has_step


def test_caches_are_shared_by_what_they_hold(workflow):
    source = 'stages.theirs.source = { git = "https://git.example/a", branch = "main" }'
    data = workflow(f'ci.cache = ["data"]\nci.shards = 2\nstages.e2e.deps = "oldest"\n{source}', ALL_TESTS)
    workflows.lint(workflow.project.root)
    jobs = expanded(data)
    uv = {name: inputs_of(job, "astral-sh/setup-uv")["cache-suffix"] for name, job in jobs.items()}
    assert uv["unit-1-2"] == uv["unit-2-2"] == uv["distributed-1-2"] != uv["e2e-1-2"]
    restored = {name: inputs_of(job, "actions/cache/restore")["restore-keys"] for name, job in jobs.items()}
    assert restored["unit-1-2"] == restored["e2e-2-2"] != restored["theirs-1-2"]
    assert "github.run_id" in inputs_of(jobs["unit-1-2"], "actions/cache/save")["key"]
    assert data["jobs"]["theirs"]["needs"] == ["ci-jobs"] and "outputs.commits" in str(jobs["theirs-2-2"])


def test_conda_and_pixi_stages_get_their_program(workflow):
    pixi = '[workspace]\nchannels = []\nplatforms = ["linux-64"]\n'
    files = ALL_TESTS | {"environment.yml": "dependencies: [python=3.11]", "pixi.toml": pixi}
    jobs = workflow('stages.unit.install.conda = "environment.yml"\nstages.e2e.install.pixi = "default"', files)["jobs"]
    workflows.lint(workflow.project.root)
    found = {name: re.findall(r"setup-(micromamba|pixi)", str(job)) for name, job in jobs.items()}
    assert found == {"unit": ["micromamba"], "e2e": ["pixi"], "distributed": [], "gate": []}
