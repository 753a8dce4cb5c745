"""Which of the shell's variables a stage gets, and which are named because it reads them and does not."""

import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.plan import options, variables
from nox_stages.plan.plan import PlanRequest, make_plan
from nox_stages.plan.read_variables import with_reads
from nox_stages.project.variable_reads import Reads
from nox_stages.runner import inputs, unpassed
from nox_stages.settings.matrix import Variant

READS = "import os\nos.getenv('{}')\n".format


def plan_of(here, name, shell):
    project = load_project(here.root)
    request = PlanRequest(variant=Variant(name), options=options.parse([]), shell=shell, python_tag="3", seed=1)
    return project, with_reads(project, make_plan(project, request))


def passed_as_read(planned):
    return [name for name, variable in sorted(planned.items()) if variable.origin == variables.READ]


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("a.py", "os.environ['RUN_SLOW']", "RUN_SLOW"),
        ("a.py", "'DEBUG' not in os.environ", "DEBUG"),
        ("a.py", "assert os.getenv('slow') and 'DEBUG' not in os.environ", "slow"),
        ("a.py", "assert not {'DEBUG', 'RUN_SLOW'} & set(os.environ), 'set DEBUG'", ""),
        ("a.py", "assert 'DEBUG' not in os.environ or slow()", "DEBUG"),
        ("a.py", "os.environ.get('slow', 'DEBUG')", "slow"),
        ("a.py", "parse_flag_from_env('RUN_SLOW', default=False)", "RUN_SLOW"),
        ("a.py", "from os import environ as E\n'RUN_SLOW' not in E", "RUN_SLOW"),
        ("a.py", "model_env('RUN_SLOW')", "RUN_SLOW"),
        ("a.py", "helpers.flag('DEBUG')", "DEBUG"),
        ("a.py", "NAME = 'RUN_SLOW'", "RUN_SLOW"),
        ("a.py", "os.getenv(f'RUN_{kind}')", "RUN_SLOW"),
        ("a.py", "os.getenv('RUN_%s' % kind)", "RUN_SLOW"),
        ("a.py", "os.getenv('RUN_{}'.format(kind))", "RUN_SLOW"),
        ("a.py", "[name for name in os.environ if name.startswith('RUN_')]", "RUN_SLOW"),
        ("a.py", "click.option('--debug', envvar='DEBUG')", "DEBUG"),
        ("a.py", "skipif(\"not os.getenv('RUN_SLOW')\")", "RUN_SLOW"),
        ("a.py", "syntax of a later Python, os.getenv('RUN_SLOW')", "RUN_SLOW"),
        ("a.py", "class A:\r\n  @skipUnless(\r\n    getenv('DEBUG'))\r\n  def b(): pass", "DEBUG"),
        ("a.sh", 'RUN_SLOW=${RUN_SLOW:-0}\nDEBUG=1\necho "$DEBUG"\n# $slow', "RUN_SLOW"),
        ("a.py", "skipif(\"not flag('RUN_SLOW')\")", "RUN_SLOW"),
        ("a.py", "decouple.config('DEBUG')", "DEBUG"),
        ("a.py", "first_env(os.environ, 'RUN_SLOW')", "RUN_SLOW"),
        ("a.py", "os.environb[b'RUN_SLOW']", "RUN_SLOW"),
        ("a.py", "for name in 'RUN_FAST RUN_SLOW'.split(): pass", "RUN_SLOW"),
        ("a.py", "ENV_PREFIX = 'RUN_'", "RUN_SLOW"),
        ("a.py", "os.getenv(f'{package}_SLOW')", "RUN_SLOW"),
        ("a.py", "class Flags(Enum):\n  RUN_SLOW = auto()\n  def on(self): return os.getenv(self.name)", "RUN_SLOW"),
        ("a.py", "def on(name): return os.getenv(name.upper())\non('run_slow')", "RUN_SLOW"),
        ("a.py", "class Settings(BaseSettings):\n  debug: bool = False", "DEBUG"),
        ("a.py", "Dynaconf(envvar_prefix='RUN')", "RUN_SLOW"),
        ("a.py", "from transformers.testing_utils import slow", "RUN_SLOW"),
        ("cases.yaml", "needs: RUN_SLOW\nlevel: ${oc.env:DEBUG}", "RUN_SLOW DEBUG"),
        ("CMakeLists.txt", "if($ENV{DEBUG})", "DEBUG"),
        ("a.ps1", "if ($env:DEBUG) {}", "DEBUG"),
        ("a.cu", 'std::getenv("RUN_SLOW");', "RUN_SLOW"),
        ("a.py", "'''Set $RUN_SLOW.'''\n# os.getenv('RUN_SLOW')\nRUN_SLOW = '\\d'", ""),
        ("a.py", "os.environ['RUN_SLOW'] = '1'; monkeypatch.setenv('DEBUG', '1'); run(env={'RUN_SLOW': '1'})", ""),
        ("a.py", "log.setLevel('DEBUG'); print('RUN_SLOW'); x == 'RUN_SLOW'; y = ['slow', 'RUN_']", ""),
        ("a.py", "os.getenv('RUN_SLOWER')", ""),
    ],
)
@pytest.mark.filterwarnings("error")
def test_reads_are_told_from_other_mentions(path, text, expected):
    assert Reads(["RUN_SLOW", "DEBUG", "slow"]).of(path, text.encode()) == set(expected.split())


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("unit", "IN_CONFTEST IN_EXAMPLE IN_HELPER IN_PACKAGE IN_UNIT"),
        ("e2e", "IN_CONFTEST IN_E2E IN_HELPER IN_PACKAGE"),
        ("smoke", "IN_COMMAND IN_PACKAGE IN_SCRIPT IN_TRAIN"),
    ],
)
def test_only_the_code_that_a_stage_uses_counts(here, stage, expected):
    files = {
        "src/calc/flags.py": READS("IN_PACKAGE") + READS("INHERITED") + READS("PWD") + READS("RANK") + READS("UNSET"),
        "tests/conftest.py": READS("IN_CONFTEST"),
        "tests/helper.py": READS("IN_HELPER"),
        "tests/test_it.py": READS("IN_UNIT") + "run('examples/demo.py')",
        "tests/e2e/test_all.py": READS("IN_E2E") + "import helper",
        "examples/demo.py": READS("IN_EXAMPLE"),
        "scripts/release.py": READS("IN_RELEASE"),
        "scripts/run.sh": "python train.py $IN_SCRIPT",
        "train.py": READS("IN_TRAIN"),
    }
    command = 'stages.smoke.command = ["sh", "-c", "scripts/run.sh $IN_COMMAND"]'
    here.make(files, f'[tool.nox-stages]\ninherit-env = ["INHERITED"]\n{command}')
    places = ["PACKAGE", "CONFTEST", "HELPER", "UNIT", "E2E", "EXAMPLE", "RELEASE", "SCRIPT", "TRAIN", "COMMAND"]
    shell = dict.fromkeys([*(f"IN_{place}" for place in places), "INHERITED", "PWD", "RANK", "UNRELATED"], "1")
    _, plan = plan_of(here, stage, shell)
    assert passed_as_read(plan.variables) == expected.split()


def test_what_is_read_is_passed_unless_it_is_secret_or_left_out_on_purpose(here):
    shell = dict.fromkeys(["RUN_SLOW", "MY_TOKEN", "LICENCE", "PYTEST_ADDOPTS", "TF_CONFIG", "RANK", "FIXED"], "value")
    settings = '[tool.nox-stages]\nenv.FIXED = "0"\nstages.e2e.pass-env = ["LICENCE"]'
    here.make({"tests/test_it.py": "".join(map(READS, shell))}, settings)
    project, plan = plan_of(here, "unit", shell)
    assert passed_as_read(plan.variables) == ["RUN_SLOW"]
    recorded = inputs.describe(project, plan)
    assert (recorded.variables, recorded.withheld) == ({"FIXED": "0"}, ("RUN_SLOW",))


def test_what_is_kept_of_a_search_follows_edits_and_new_variables(here):
    here.make({"tests/test_it.py": READS("FIRST"), "tests/test_other.py": READS("SECOND"), ".nox/stages/kept": ""})

    def passed(*names):
        return passed_as_read(plan_of(here, "unit", dict.fromkeys(names, "1"))[1].variables)

    assert passed("FIRST", "THE_THIRD") == ["FIRST"] and (here.root / ".nox/stages/variable-reads").exists()
    here.write({"tests/test_it.py": READS("THE_THIRD")})
    assert passed("FIRST", "THE_THIRD") == ["THE_THIRD"]
    assert passed("FIRST", "SECOND") == ["SECOND"]


def test_the_build_of_an_installed_source_gets_only_the_stages_own_secrets(here):
    source = f'source = {{ git = "elsewhere", rev = "{"a" * 40}", install = true }}\npass-env = ["OWN"]'
    here.make({}, f"[tool.nox-stages.stages.theirs]\n{source}")
    shell = dict.fromkeys(["OWN", "CFLAGS", "NETRC", "SSH_AUTH_SOCK", "CARGO_REGISTRY_TOKEN"], "value")
    assert plan_of(here, "theirs", shell)[1].installer_variables.keys() == {"OWN", "CFLAGS"}


def test_a_passed_value_is_hidden_in_output_unless_it_is_a_plain_word(here):
    here.make({"tests/test_it.py": READS("DTYPE") + READS("WEBHOOK") + READS("DB")})
    _, plan = plan_of(here, "unit", {"DTYPE": "bfloat16", "WEBHOOK": "hooks/a1b2c3d4e5f6g7h8i9", "DB": "bob:hunter2"})
    assert plan.redactor().text("bfloat16 hooks/a1b2c3d4e5f6g7h8i9 bob:hunter2") == "bfloat16 *** ***"


def test_what_the_build_reads_reaches_the_installer_alone(here):
    files = {"setup.py": READS("FORCE_CUDA") + "import tools.flags", "tools/flags.py": READS("USE_NINJA")}
    here.make({**files, "tests/test_it.py": READS("RUN_SLOW")})
    _, plan = plan_of(here, "unit", dict.fromkeys(["FORCE_CUDA", "USE_NINJA", "RUN_SLOW"], "1"))
    assert passed_as_read(plan.installer_variables) == ["FORCE_CUDA", "USE_NINJA"]
    assert passed_as_read(plan.variables) == ["RUN_SLOW"]


def test_the_tests_of_a_source_count_in_place_of_the_projects_own(here):
    settings = f'[tool.nox-stages.stages.theirs]\nsource = {{ git = "elsewhere", rev = "{"a" * 40}" }}'
    here.make({"tests/test_it.py": READS("OUR_FLAG")}, settings)
    project, plan = plan_of(here, "theirs", {"OUR_FLAG": "1", "THEIR_FLAG": "1"})
    here.write({plan.folder / "tests/test_it.py": READS("THEIR_FLAG")})
    assert [one.name for one in unpassed.find(project, plan)] == ["THEIR_FLAG"]
    assert not passed_as_read(plan.variables)


def test_the_advice_keeps_what_is_listed_and_sends_secrets_to_pass_env(here):
    here.make({"tests/test_it.py": READS("RUN_SLOW") + READS("HF_TOKEN")}, '[tool.nox-stages]\npass-env = ["MY_*"]')
    project, plan = plan_of(here, "unit", {"RUN_SLOW": "1", "HF_TOKEN": "1"})
    [secret] = unpassed.advice(unpassed.find(project, plan), "unit", plan.stage)
    assert 'HF_TOKEN (read by tests/test_it.py). To pass it, set pass-env = ["MY_*", "HF_TOKEN"]' in secret


def test_the_frameworks_switches_are_passed_but_not_their_tokens_or_caches(here):
    passed = ["TORCH_LOGS", "TORCHDYNAMO_DISABLE", "TRITON_INTERPRET", "JAX_PLATFORMS", "TF_CPP_MIN_LOG_LEVEL"]
    passed += ["HF_HOME", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "TOKENIZERS_PARALLELISM"]
    refused = ["HF_TOKEN", "HUGGINGFACE_APITOKEN", "TF_VAR_db", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]
    shell = dict.fromkeys(passed + refused, "1") | {"HF_ENDPOINT": "https://me:pw@host"}
    project, plan = plan_of(here.make({}), "unit", shell)
    assert {name for name, one in plan.variables.items() if one.from_shell} == set(passed)
    assert inputs.describe(project, plan).variables == dict.fromkeys(passed, "1")


def test_inherit_env_records_values_but_neither_secrets_nor_the_machines(here):
    here.make({}, '[tool.nox-stages]\ninherit-env = ["*"]\npass-env = ["BOTH"]\nenv.FIXED = "0"')
    shell = {"MY_DATA": "plain", "MY_TOKEN": "hidden", "BOTH": "as well", "PATH": "/bin", "FIXED": "1"}
    project, plan = plan_of(here, "unit", shell)
    recorded = inputs.describe(project, plan)
    assert (recorded.variables, recorded.withheld) == ({"MY_DATA": "plain", "FIXED": "0"}, ("BOTH", "MY_TOKEN"))
    assert (plan.variables["MY_TOKEN"].value, plan.left_out) == ("hidden", ["FIXED"])
