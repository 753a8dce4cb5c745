"""Finds the stages and variants that the arguments after `--` name."""

import ast
from contextlib import suppress
from itertools import pairwise

from nox_stages.plan.invocation import Invocation
from nox_stages.plan.options import PYTEST_OPTIONS_WITH_VALUE
from nox_stages.plan.selection import stages_with_tests
from nox_stages.project.project import Project
from nox_stages.settings.matrix import Variant, as_text
from nox_stages.settings.settings import Settings
from nox_stages.util.errors import StageError
from nox_stages.util.text import short_list


def _parameters(text: str) -> dict[str | None, str] | None:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if isinstance(call := ast.parse(f"stage({text}", mode="eval").body, ast.Call) and not call.args:
            return {keyword.arg: as_text(ast.literal_eval(keyword.value)) for keyword in call.keywords}
    return None


def variants_named(settings: Settings, arg: str) -> list[Variant]:
    """`unit` names all of that stage's variants, and `unit(torch='2.9')` those with that value. Other text, none."""
    name, bracket, rest = arg.partition("(")
    variants = settings.variants(name) if name in settings.stages else []
    if not (variants and bracket):
        defaults = settings.default_variants(name) if variants else []
        return sorted(variants, key=lambda variant: variant not in defaults)  # some sessions take only the first
    wanted = _parameters(rest)
    texts = ({axis: as_text(value) for axis, value in settings.parameters(variant).items()} for variant in variants)
    found = [
        variant
        for variant, has in zip(variants, texts, strict=True)
        if wanted is not None and wanted.items() <= has.items()
    ]
    if not found:
        raise StageError(
            f"there is no session {arg}. There are {short_list(list(map(settings.session_name, variants)), 6)}"
        )
    return found


def named_variants(invocation: Invocation) -> tuple[list[Variant], tuple[str, ...]]:
    """The variants that the arguments name, and the other arguments."""
    named = [
        (arg, [] if previous in PYTEST_OPTIONS_WITH_VALUE else variants_named(invocation.project.settings, arg))
        for previous, arg in pairwise(("", *invocation.options.args))
    ]
    variants = dict.fromkeys(variant for _, found in named for variant in found)
    return list(variants), tuple(arg for arg, found in named if not found)


def all_variants(project: Project) -> list[Variant]:
    return [variant for name in stages_with_tests(project) for variant in project.settings.variants(name)]
