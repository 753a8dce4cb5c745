"""Decides a stage's variables. They are the same on the host, in a container and on every rank."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase

import msgspec

from nox_stages.places.place import CA_BUNDLE_VARIABLES
from nox_stages.settings.model import Extension, Stage
from nox_stages.settings.rules import why_reserved
from nox_stages.util.errors import StageError
from nox_stages_agent import redact, system

# These describe the machine itself, so a container keeps its own.
MACHINE_PATTERNS = f"""
    PATH HOME USER LOGNAME SHELL TMPDIR TMP TEMP LD_LIBRARY_PATH LD_PRELOAD LANG LANGUAGE LC_* TERM COLORTERM
    {" ".join(CA_BUNDLE_VARIABLES)} SSL_CERT_DIR PYTHONDONTWRITEBYTECODE CUDA_HOME
    CUDA_PATH CUDA_VERSION NVIDIA_* ROCM_PATH ROCM_HOME SLURM_* SRUN_* PBS_* LSB_* SSH_AUTH_SOCK CC CXX FC CPATH
    LIBRARY_PATH PKG_CONFIG_PATH CONDA_PREFIX {system.VARIABLES}
""".split()
GENERAL_PATTERNS = """
    CI TZ NO_COLOR FORCE_COLOR PY_COLORS HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy
    all_proxy no_proxy
""".split()
BACKEND_PATTERNS = """
    CUDA_* CUDNN_* CUBLAS_* NCCL_* TORCH_NCCL_* TORCH_DISTRIBUTED_* PYTORCH_* GLOO_* HIP_* ROCR_* ROCM_* HSA_*
    RCCL_* GPU_DEVICE_ORDINAL ZE_* ZES_* SYCL_* ONEAPI_* CCL_* OMPI_* PMIX_MCA_* PRTE_MCA_* OPAL_* MPICH_*
    MPIR_CVAR_* HYDRA_* I_MPI_* UCX_* FI_* OMP_* MKL_*
""".split()
FRAMEWORK_PATTERNS = """
    TORCH_* TORCHDYNAMO_* TORCHINDUCTOR_* INDUCTOR_* AOT_INDUCTOR_* AOTINDUCTOR_* TRITON_* JAX_* XLA_* PJRT_* TF_*
    HF_* HUGGINGFACE_* TRANSFORMERS_* TOKENIZERS_*
""".split()
# Terraform and Azure Pipelines share TensorFlow's prefix, and TF_CONFIG describes a launch around Nox itself.
_NOT_FRAMEWORK_PATTERNS = "TF_VAR_* TF_CLI_* TF_CLOUD_* TF_LOG TF_LOG_PATH TF_WORKSPACE TF_BUILD TF_CONFIG".split()
BUILD_PATTERNS = """
    NETRC CFLAGS CXXFLAGS CPPFLAGS LDFLAGS ARCHFLAGS CMAKE_* SKBUILD_* MAX_JOBS MAKEFLAGS
    TORCH_CUDA_ARCH_LIST MPICC CARGO_* RUSTUP_* RUSTFLAGS SETUPTOOLS_SCM_* GIT_SSH* GIT_CONFIG_*
""".split()
_BUILD_TOOL_HOMES = ("CARGO_HOME", "RUSTUP_HOME")
# Left out on purpose, and named in the log since they would have changed the run.
BLOCKED_PATTERNS = """
    PYTEST_ADDOPTS PYTEST_PLUGINS PYTEST_DISABLE_PLUGIN_AUTOLOAD PYTEST_XDIST_AUTO_NUM_WORKERS PYTHONPATH
    PYTHONHOME PYTHONWARNINGS PYTHONOPTIMIZE PYTHONHASHSEED PYTHONSAFEPATH PYTHONDEVMODE COVERAGE_* RANK
    LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT BACKEND TORCHINDUCTOR_CACHE_DIR
    TRITON_CACHE_DIR
""".split()
# A launcher around Nox itself sets these, and they would give every rank the same number.
_OUTER_LAUNCH_PATTERNS = """
    OMPI_COMM_WORLD_* OMPI_MCA_orte_* OMPI_MCA_ess* SLURM_PROCID SLURM_LOCALID HYDRA_CONTROL_FD
""".split()
# Shells, Nox and the stage itself set these for each process.
_PER_PROCESS_PATTERNS = (
    "_ PWD OLDPWD SHLVL COLUMNS LINES VIRTUAL_ENV PYTEST_CURRENT_TEST PYTEST_VERSION PYTEST_XDIST_* NOX_*".split()
)
_PLAIN_VALUE = re.compile(r".{0,7}|[A-Za-z][a-z_]{0,14}\d{0,3}|[A-Z_]{1,15}|[\d.,]{1,12}")  # short, a word, or a number

# Where a variable came from, as `explain` prints it. Programs read these values from its JSON.
MACHINE = "the machine"
SHELL = "the shell"
BACKENDS = "the shell (backend)"
FRAMEWORKS = "the shell (framework)"
INHERITED = "inherit-env"
PASSED = "pass-env"
READ = "the shell (read by the code)"
DEFAULT = "a default"
GIVEN = "--stage-env"
RESERVED = "the suite"


class Variable(msgspec.Struct, frozen=True):
    value: str
    origin: str
    secret: bool = False

    @property
    def from_shell(self) -> bool:
        return self.origin in (MACHINE, SHELL, BACKENDS, FRAMEWORKS, INHERITED, PASSED, READ)

    @property
    def is_private(self) -> bool:
        """Whether its value is kept out of records. One that code merely reads may be a secret too."""
        return self.secret or self.origin == READ

    @property
    def is_wanted_by_tests(self) -> bool:
        """Whether a test may skip without it."""
        return self.origin == READ

    @property
    def describes_host(self) -> bool:
        return self.origin == MACHINE


Variables = dict[str, Variable]


class InstallerPatterns(msgspec.Struct, frozen=True):
    """The shell's variables that an environment back end asks for, beyond those that any build needs."""

    passed: tuple[str, ...] = ()
    host_only: tuple[str, ...] = ()  # those of them that describe the host


def matching(shell: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    wanted = [pattern.upper() if system.WINDOWS else pattern for pattern in patterns]  # as Python gives the names
    # Compiling a pattern is slow, so most are ruled out by their literal prefixes.
    starts = {pattern: re.split(r"[*?[]", pattern)[0] for pattern in wanted}
    any_start = tuple(starts.values())
    return {
        name: value
        for name, value in sorted(shell.items())
        if name.startswith(any_start)
        and any(name.startswith(start) and fnmatchcase(name, pattern) for pattern, start in starts.items())
    }


def _layer(values: Mapping[str, str], origin: str) -> Variables:
    return {
        name: Variable(value, origin, origin == PASSED or redact.looks_secret(name, value))
        for name, value in values.items()
    }


def _framework_variables(shell: Mapping[str, str]) -> Variables:
    """The ML frameworks' variables, without tokens and without the cache folders that each stage has for itself."""
    excluded = matching(shell, [*_NOT_FRAMEWORK_PATTERNS, *BLOCKED_PATTERNS])
    found = _layer(matching(shell, FRAMEWORK_PATTERNS), FRAMEWORKS)
    return {name: variable for name, variable in found.items() if not variable.secret and name not in excluded}


def _read_layer(shell: Mapping[str, str], names: Iterable[str]) -> Variables:
    """The variables that the code reads, without those that are left out on purpose."""
    values = {name: shell[name] for name in names if name in shell}
    dropped = matching(values, [*BLOCKED_PATTERNS, *_NOT_FRAMEWORK_PATTERNS])
    return {name: Variable(value, READ) for name, value in values.items() if name not in dropped}


def build(
    stage: Stage,
    own: Mapping[str, object],
    shell: Mapping[str, str],
    *,
    backend: str,
    defaults: Mapping[str, str],
    given: Mapping[str, str],
    reserved: Mapping[str, str | None],
    read: Iterable[str] = (),
) -> Variables:
    """Later layers win. `own` is the stage's own table, and a None in `reserved` removes the variable."""
    for name in given:
        if reason := why_reserved(name, stage):
            raise StageError(f"--stage-env {name}: {reason}")
    outer = matching(shell, _OUTER_LAUNCH_PATTERNS)
    offered = {name: value for name, value in shell.items() if name not in outer and not why_reserved(name, stage)}
    listed = _framework_variables(offered) | _layer(matching(offered, BACKEND_PATTERNS), BACKENDS)
    listed |= _layer(matching(offered, GENERAL_PATTERNS), SHELL)
    open_ended = {name: value for name, value in stage.env.items() if isinstance(value, Extension)}
    listed |= _layer(matching(offered, [*stage.inherit_env, *open_ended]), INHERITED)
    # A list of folders describes the machine, so in a container the image's own is extended.
    lists = [name for name, value in open_ended.items() if value.prepend or value.append]
    listed |= _layer(matching(offered, [*MACHINE_PATTERNS, *lists]), MACHINE)
    passed = _layer(matching(offered, stage.pass_env), PASSED)
    if stage.source:  # its tests are someone else's code
        listed = {
            name: variable for name, variable in listed.items() if not variable.secret and name != "SSH_AUTH_SOCK"
        }
    # A wide pattern such as "*" must not turn PATH into a secret, or carry it into a container.
    passed = {
        name: variable for name, variable in passed.items() if name not in listed or listed[name].origin != MACHINE
    }
    variables = _read_layer(offered, read) | _layer(defaults, DEFAULT) | listed | passed
    stage_env = own.get("env", {})
    assert isinstance(stage_env, dict)
    for name, value in stage.plain_env.items():
        if not (name in open_ended and name in variables and variables[name].from_shell):
            variables |= _layer({name: value}, "env of the stage" if name in stage_env else "env of the suite")
    for name, table in stage.backend_env.items():
        if name == backend:
            variables |= _layer(table, f"backend-env.{backend}")
    variables |= _layer(given, GIVEN)
    variables |= _layer({name: value for name, value in reserved.items() if value is not None}, RESERVED)
    return {name: variable for name, variable in sorted(variables.items()) if reserved.get(name, "") is not None}


def extensions(stage: Stage, variables: Variables, resolve: Callable[[str], str]) -> dict[str, list[list[str]]]:
    """What `env` puts before and after each list variable's value, unless a later layer has replaced that."""
    replaced = {
        name
        for name, variable in variables.items()
        if variable.origin == GIVEN or variable.origin.startswith("backend-env")
    }
    return {
        name: [list(map(resolve, value.prepend)), list(map(resolve, value.append))]
        for name, value in stage.env.items()
        if isinstance(value, Extension) and (value.prepend or value.append) and name not in replaced
    }


def for_installer(
    stage: Stage, shell: Mapping[str, str], patterns: InstallerPatterns, read: Iterable[str] = ()
) -> Variables:
    variables = _read_layer(shell, read)
    variables |= _layer(matching(shell, stage.inherit_env), INHERITED) | _layer(matching(shell, stage.pass_env), PASSED)
    variables |= _layer(
        matching(shell, [*BACKEND_PATTERNS, *GENERAL_PATTERNS, *BUILD_PATTERNS, *patterns.passed]), SHELL
    )
    variables |= _layer(matching(shell, [*MACHINE_PATTERNS, *_BUILD_TOOL_HOMES, *patterns.host_only]), MACHINE)
    if stage.source and stage.source.install:  # its build is someone else's code
        logins = matching(shell, ["SSH_AUTH_SOCK", "NETRC", "GIT_SSH*", "GIT_CONFIG_*"])
        own = matching(shell, stage.pass_env)
        withheld = {name for name, variable in variables.items() if variable.is_private or name in logins} - own.keys()
        variables = {name: variable for name, variable in variables.items() if name not in withheld}
    return variables | _layer(stage.install.env, "install.env")


def passable(stage: Stage, shell: Mapping[str, str], variables: Variables) -> set[str]:
    """The shell's variables that the stage lacks, and that `inherit-env` or `pass-env` could give it."""
    others = matching(shell, [*_PER_PROCESS_PATTERNS, *_OUTER_LAUNCH_PATTERNS])
    absent = shell.keys() - variables.keys() - others.keys()
    return {name for name in absent if name.isascii() and name.isidentifier() and not why_reserved(name, stage)}


def left_out(shell: Mapping[str, str], variables: Variables) -> list[str]:
    """The shell's variables that would have changed the run, and those to which the settings give another value."""
    from_settings = {name for name, variable in variables.items() if variable.origin not in (GIVEN, RESERVED, DEFAULT)}
    watched = matching(shell, BLOCKED_PATTERNS).keys() | (from_settings & shell.keys())
    return sorted(name for name in watched if name not in variables or variables[name].value != shell[name])


def values(variables: Variables) -> dict[str, str]:
    return {name: variable.value for name, variable in variables.items()}


def named_secrets(stages: Iterable[Stage], shell: Mapping[str, str]) -> list[str]:
    """What any stage's `pass-env` names exactly, or matches by a pattern and looks like a secret."""
    patterns = {pattern for stage in stages for pattern in stage.pass_env}
    machine = matching(shell, MACHINE_PATTERNS) if patterns else {}
    return [
        value
        for name, value in matching(shell, patterns).items()
        if name not in machine and (name in patterns or redact.looks_secret(name, value))
    ]


def secret_names(stages: Iterable[Stage], shell: Mapping[str, str]) -> set[str]:
    """The shell's variables that look like secrets, or that any stage's `pass-env` declares to be."""
    declared = matching(shell, {pattern for stage in stages for pattern in stage.pass_env if pattern != "*"})
    return declared.keys() | {name for name, value in shell.items() if redact.looks_secret(name, value)}


def _may_be_secret(variable: Variable) -> bool:
    """Hiding every value that the code reads would take words such as float32 out of logs and test ids."""
    return variable.origin == READ and not (_PLAIN_VALUE.fullmatch(variable.value) or os.path.exists(variable.value))


def hidden_values(*all_variables: Variables) -> list[str]:
    every_variable = [variable for variables in all_variables for variable in variables.values()]
    return [variable.value for variable in every_variable if variable.secret or _may_be_secret(variable)]
