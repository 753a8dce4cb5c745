"""Which of a record's variables may be set here."""

import re

from nox_stages.gpus import MASK_VARIABLES
from nox_stages.plan import variables
from nox_stages.plan.plan import Plan
from nox_stages.results.record import Inputs
from nox_stages.runner.inputs import variables_to_record
from nox_stages.settings.rules import why_reserved
from nox_stages.util import quoting
from nox_stages_agent.redact import looks_secret

# Variables by which a record could make something load or run, or move what is written.
_RISKY_PATTERNS = (
    variables.MACHINE_PATTERNS
    + """
    PYTHON* PYTEST_* COVERAGE_* UV_* PIP_* GIT_* SSH_* LD_* DYLD_* GLIBC_* OPENSSL_*
    ENV *_ENV BASH* SHELLOPTS IFS PS4 EDITOR VISUAL *PAGER BROWSER *ASKPASS *_COMMAND *_CMD
    PERL* RUBY* NODE_* JAVA_* *_JAVA_* MAKE* CMAKE_* CFLAGS CXXFLAGS CPPFLAGS LDFLAGS NVCC_* RUST*
    *PATH *_HOME *_DIR *_FILE *_LIB *_LIBS *LIBRARIES *_PROXY *_proxy *HOST*
    *PLUGIN* *_EXEC* *_AGENT* *_agent* *LAUNCHER* *BOOTSTRAP* *INJECTION* *_MCA_*
    *_CACHE TORCH_LOGS_OUT TORCH_TRACE TORCH_FORCE_* TRITON_*MANAGER TRITON_*BACKEND
""".split()
)
_HARMLESS = "PYTHONHASHSEED PYTHONUNBUFFERED PYTHONFAULTHANDLER PYTHONUTF8 PYTHONOPTIMIZE PYTHONDEVMODE".split()
_MAX_VALUE_BYTES = 100_000  # Linux starts no program with a variable of over 128 KiB


def _is_settable(name: str, value: str) -> bool:
    is_name = re.fullmatch(r"\w{1,255}", name, re.ASCII) is not None
    return is_name and "\0" not in value and len(value.encode()) <= _MAX_VALUE_BYTES


def _is_risky(name: str, value: str, plan: Plan) -> bool:
    matches_pattern = bool(variables.matching({name: value}, _RISKY_PATTERNS)) and name not in _HARMLESS
    could_leak_secret = "://" in value and any(variable.secret for variable in plan.variables.values())
    return matches_pattern or could_leak_secret or value.startswith("() {")  # the last is a bash function


def restore(recorded: Inputs, plan: Plan) -> tuple[dict[str, str], list[str]]:
    """The variables to add to this machine's plan, and what cannot be matched. The user's `--stage-env` wins."""
    current, given = variables.values(plan.variables), dict(plan.request.options.env)
    taken, risky, unmatched = {}, [], []
    for name, value in sorted(recorded.variables.items()):
        if name in given or current.get(name) == value:
            continue
        if name in MASK_VARIABLES:
            unmatched.append(f"GPUs: {name} named devices of that machine")
        elif not _is_settable(name, value) or why_reserved(name, plan.stage):
            unmatched.append(f"variable: {name[:80]} cannot be set as it was recorded")
        elif _is_risky(name, value, plan):
            risky += ["--stage-env", f"{name}={value}"]
        else:
            taken[name] = value
    if risky:
        unmatched.append(
            "variables that can name code, paths or servers are not taken from a record. "
            f"If you trust it, add: {quoting.join(risky)}"
        )
    for name in recorded.withheld:
        kind = "secret" if looks_secret(name, "") or name in plan.shell_secrets else "variable"
        state = "the one that is set here is used" if name in current else "it is not set here"
        unmatched.append(f"{kind}: the value of {name} was not recorded, and {state}")
    known = {*recorded.variables, *recorded.withheld, *given}
    if added := [name for name in variables_to_record(plan.variables) if name not in known]:
        unmatched.append(f"variables: the run did not have {', '.join(added)}, which this shell or checkout sets")
    return taken, unmatched
