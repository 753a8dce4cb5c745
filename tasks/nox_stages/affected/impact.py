"""Follows changed code to the contexts that it can affect.

A changed function affects those that ran it. A changed statement outside functions affects the names that it binds,
and so each unit that mentions one. A function may also have left something behind, in a cache or a global, which then
counts as a changed name too.
"""

import ast
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import PurePosixPath

from nox_stages.affected import effects
from nox_stages.affected.code import Code, module_names
from nox_stages.affected.edits import Edit
from nox_stages.affected.outline import Function, Outline, Unit
from nox_stages.affected.store import SHARED, Dependencies, Everything

_MAX_NAMES = 1000
_CALL_DEPTH = 3  # to which a new call is followed in search of state that it changes
# Code that reaches names without mentioning them: a substring to look for first, and the whole pattern.
_REFLECTION = {
    "globals(": r"(?<![\w.])globals\(",
    "eval(": r"(?<![\w.])(?<!def )eval\(",
    "exec(": r"(?<![\w.])(?<!def )exec\(",
    "import_module": r"import_module\(",
    "__import__": r"__import__\(",
    "sys.modules": r"sys\.modules(\[|\.get)",
    "__subclasses__": r"__subclasses__\(",
}
_REGISTERS_SUBCLASSES = {
    "__init_subclass__": "def __init_subclass__",
    "metaclass": r"metaclass *= *(?!(abc\.)?ABCMeta\b)\w",
}


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _through(why: str, what: str) -> str:
    return f"{why.partition(', which may')[0]}, which may reach others through {what}"


def _is_test_file(name: str) -> bool:
    return bool(re.fullmatch(r"test_.*\.py|.*_test\.py", PurePosixPath(name).name))


class Impact:
    def __init__(self, code: Code, recorded: Dependencies) -> None:
        self._code, self._recorded = code, recorded
        self._test_files = {test.file for test in recorded.tests.values()}
        self._pending: deque[Callable[[], None]] = deque()
        self._done: set[object] = set()
        self._waiting: list[tuple[Unit, str]] = []  # callers that no affected context is known to have run
        self.contexts: dict[int, str] = {}  # each with the reason
        self.files: dict[str, str] = {}  # those whose tests all run
        self.names: dict[str, str] = {}
        self.has_state = False  # whether one test may reach another, so that their order matters

    def hit(self, contexts: Iterable[int], why: str) -> None:
        for context in contexts:
            if context == SHARED:
                raise Everything(f"{why}, and that counts for every test")
            self.contexts.setdefault(context, why)

    def _once(self, key: object, work: Callable[[], None]) -> None:
        if key not in self._done:
            self._done.add(key)
            self._pending.append(work)

    def settle(self) -> None:
        """Follow everything that has been reported, to its end."""
        while self._pending:
            self._pending.popleft()()
            if len(self.names) > _MAX_NAMES:
                raise Everything("the changes reach most of the project")
            if not self._pending:
                waiting, self._waiting = self._waiting, []
                for unit, why in waiting:
                    self._caller(unit, why)

    # What changed.

    def edit(self, edit: Edit) -> None:
        name = edit.old.name
        old_bodies = {unit.path: unit for unit in edit.old.bodies}
        for unit in edit.removed:
            if unit.kind == "body":
                self.function(unit, f"{unit.describe()} changed")
        for unit in edit.added:
            if unit.kind == "body":
                self._new_body(unit, old := old_bodies.get(unit.path))
                if old and old.is_generator != unit.is_generator:  # calling one runs none of its lines
                    self._definition(unit, edit.old, f"{unit.describe()} changed", is_new=False)
        outside = [unit for unit in (*edit.removed, *edit.added) if unit.kind != "body"]
        for unit in outside:
            self._changed_statement(unit, edit)
        if outside and name in self._recorded.files and self._code.has(name):
            why = f"{name} changed outside its functions"
            self.hit(self._code.importers(name) - {SHARED}, why)
            if self._recorded.files[name].is_lazy:  # if its import now fails, it fails for each later user too
                self.hit(self._code.contexts_of_file(name) - {SHARED}, why)
                self.names_changed(module_names(name)[-1:], why)
            if any(unit.kind != "docstring" for unit in outside):
                self._once(("module", name), partial(self._reflection, name, why))

    def function(self, unit: Unit, why: str, *, by_state: bool = False) -> None:
        """A recorded function may now do something else."""
        contexts = self._code.contexts(unit)
        self.hit(
            contexts - {SHARED} if by_state else contexts,
            why if SHARED not in contexts else f"{why}; it runs in an import or a hook",
        )
        if self._recorded.files[unit.outline.name].source_readers and (unit.decorators or not contexts):
            self.names_changed([unit.name], why)  # it may be compiled from its text, and so run without a trace
        if contexts:
            self._once(("state", unit), partial(self._follow_state, unit, why))

    def names_changed(self, names: Iterable[str], why: str, *, by_state: bool = False) -> None:
        for name in names:
            self.names.setdefault(name, why)
            self.has_state |= by_state
            self._once((name, by_state), partial(self._follow_name, name, why, by_state))

    def text_mentioned(self, text: str, why: str) -> None:
        """For the name of a file, which C code or another package may open."""
        for unit in self._code.matching(text, rf"(?<![\w-]){re.escape(text)}(?![\w-])"):
            self.reached(unit, why)

    def reached(self, unit: Unit, why: str, *, by_state: bool = False) -> None:
        """A recorded unit is unchanged, but uses something that has changed."""
        if unit.kind == "body":
            self.function(unit, why, by_state=by_state)
        elif unit.kind != "docstring":
            self._once((unit, by_state), partial(self._reached_statement, unit, why, by_state))

    # Statements outside functions.

    def _effect(self, unit: Unit, why: str) -> None:
        """Something that cannot be followed by name happens when this unit's file is run."""
        name = unit.outline.name
        file = self._recorded.files.get(name)
        importers = self._code.importers(name) if self._code.has(name) else {SHARED}
        if not unit.is_for_script and (SHARED in importers or (file and file.is_lazy)):
            raise Everything(f"{why}; {unit.describe()} may have any effect when it is imported")
        self.hit(importers - {SHARED}, why)

    def _changed_statement(self, unit: Unit, edit: Edit) -> None:
        name, why = unit.outline.name, f"{unit.describe()} changed"
        if unit.kind == "docstring":
            self.names_changed(["__doc__", "getdoc"], why)
            if not all(map(effects.is_pure, unit.decorators)):  # such as a command, whose help it is
                self.names_changed([unit.name], why)
            if isinstance(unit.node, Function) and unit.outline is edit.old:
                self.hit(self._code.contexts(unit) - {SHARED}, why)
            return
        if PurePosixPath(name).name == "conftest.py":
            raise Everything(f"{name} changed outside its functions")
        if unit.kind == "header":
            other = edit.new if unit.outline is edit.old else edit.old
            twin = next((one for one in other.units if one.kind == "header" and one.path == unit.path), None)
            self._changed_header(unit, twin, why)
            self._definition(unit, edit.old, why, is_new=twin is None)
        elif isinstance(unit.node, ast.Import | ast.ImportFrom):
            self._changed_import(unit, edit, why)
        else:
            self._statement(unit, why)

    def _changed_header(self, unit: Unit, twin: Unit | None, why: str) -> None:
        """`twin` is the same definition on the other side of the edit."""
        known = set(map(ast.dump, [*twin.decorators, *twin.parts] if twin else ()))
        new = [part for part in unit.parts if ast.dump(part) not in known]
        is_hook = (
            isinstance(unit.node, Function)
            and not unit.classes
            and (unit.name.startswith("pytest_") or _is_special(unit.name))
        )
        decorated = any(not effects.is_pure(one) or "autouse" in ast.dump(one) for one in unit.decorators if one in new)
        in_tests = unit.outline.name in self._test_files or _is_test_file(unit.outline.name)
        # What a test's own decorators do concerns that test.
        if not (in_tests and unit.name.lower().startswith("test")) and (
            is_hook or decorated or effects.has_impure_call(new)
        ):
            self._effect(unit, why)
        has_new_base = isinstance(unit.node, ast.ClassDef) and any(part not in unit.decorators for part in new)
        if has_new_base and not in_tests and any(self._code.files_with(*one) for one in _REGISTERS_SUBCLASSES.items()):
            self._effect(unit, why)

    def _changed_import(self, unit: Unit, edit: Edit, why: str) -> None:
        """Only the names that differ have changed, and only a module that comes or goes has effects."""
        is_removed = unit.outline is edit.old
        others = [one for one in (edit.added if is_removed else edit.removed) if one.kind == "statement"]
        kept = {entry for one in others if one.guards == unit.guards == () for entry in _imported(one)}
        for module, attribute, bound in _imported(unit) - kept:
            package = module.partition(".")[0] or "."
            is_used = any(bound in one.words for one in unit.outline.units if one is not unit)
            is_familiar = is_removed or package in self._code.imported_packages | self._code.packages
            is_for_effect = package not in sys.stdlib_module_names and not (is_used and is_familiar)
            is_first = not is_removed and package in self._code.packages and self._is_first_import(module, attribute)
            if bound == "*" or package == "__future__" or is_for_effect or is_first:
                self._effect(unit, why)
            self._names_of(unit, {bound}, why)

    def _is_first_import(self, module: str, attribute: str) -> bool:
        """Whether it may name a file of the project's that no test has loaded."""
        wanted = {module.rpartition(".")[2], attribute}
        files = self._recorded.files.items()
        return any(
            not file.is_loaded and name.endswith(".py") and wanted & set(module_names(name)[-1:])
            for name, file in files
        )

    def _reached_statement(self, unit: Unit, why: str, by_state: bool) -> None:
        if isinstance(unit.node, ast.Import | ast.ImportFrom):
            # It only passes a name on, perhaps as another.
            changed = {
                bound
                for module, attribute, bound in _imported(unit)
                if self.names.keys() & {attribute, *module.split(".")[-1:]} or unit.guards
            }
            self.names_changed(changed - {"*"}, why, by_state=by_state)
        elif by_state:  # imports are over before any test runs, but this may be another name for the same object
            if unit.kind == "statement":
                self.names_changed(effects.bound_names(unit) or (), why, by_state=True)
        elif unit.kind == "header":
            in_tests = unit.outline.name in self._test_files
            if not in_tests and any(not effects.is_pure(one) and _mentions(one, self.names) for one in unit.decorators):
                self._effect(unit, why)
            self._definition(unit, unit.outline, why, is_new=False)
        elif "__all__" not in unit.words:
            self._statement(unit, why)
        if not by_state:
            self.hit(self._code.contexts(unit) - {SHARED}, why)

    def _statement(self, unit: Unit, why: str) -> None:
        if unit.kind == "guard":  # the units within it count by themselves
            names = None if effects.has_impure_call(unit.parts) else set[str]()
        else:
            names = effects.bound_names(unit)
        if names is None:
            self._effect(unit, why)
        else:
            self._names_of(unit, names | (unit.words if "__all__" in names else set()), why)

    def _definition(self, unit: Unit, recorded: Outline, why: str, *, is_new: bool) -> None:
        """The header of a function or class has changed, or uses something that has."""
        for body in recorded.bodies if self._code.has(recorded.name) else ():
            if body.path[: len(unit.path)] == unit.path:
                self.function(body, why)
        is_test = unit.name.startswith("test") and isinstance(unit.node, Function)
        is_old_method = bool(unit.classes) and not is_new and not _is_special(unit.name)
        if is_test if unit.outline.name in self._test_files else is_old_method:
            self.names_changed([unit.name], why)
        else:
            self._names_of(unit, {unit.name}, why)

    def _names_of(self, unit: Unit, names: set[str], why: str) -> None:
        """What is bound in a class changes the class too: other code may find it by inheritance or as a field."""
        name = unit.outline.name
        if name in self._test_files:  # pytest looks for names there
            self.files.setdefault(name, why)
        self.names_changed([one for one in names if not (unit.classes and _is_special(one))], why)
        self.names_changed([one.name for one in unit.classes], why)
        if name not in self._test_files and not all(
            effects.is_pure(one) for owner in unit.classes for one in owner.decorator_list
        ):
            self._effect(unit, why)
        for body in self._code.outline(name).bodies if unit.classes and self._code.has(name) else ():
            if body.path[: len(unit.classes)] == unit.path[:-1]:
                self.function(body, why)

    def _follow_name(self, name: str, why: str, by_state: bool) -> None:
        for unit in self._code.mentioning(name):
            self.reached(unit, why, by_state=by_state)

    def _reflection(self, name: str, why: str) -> None:
        """Code that may reach any name of a module. What an import looks up in other modules is not followed."""
        for search in _REFLECTION.items():
            for unit in self._code.matching(*search):
                if unit.outline.name == name and search[0] == "globals(":
                    self.reached(unit, why)
                elif unit.kind == "body":
                    self.hit(self._code.contexts(unit) - {SHARED}, why)
        for module in module_names(name):
            renamed = (self._code.outline(one).imports for one in self._code.files_with(f"{module} as "))
            for alias in {
                module,
                *(bound for imports in renamed for bound, package in imports.items() if package in self._code.packages),
            }:
                as_value = (
                    rf"[(,=\[] *(\w+\.)*{re.escape(alias)} *([,)\]]|\r?\n|$)|\b{re.escape(alias)}\.__(dict|all)__"
                )
                for unit in self._code.matching(alias, as_value):
                    is_imported = alias in unit.outline.imports or f".{alias}" in unit.text
                    if is_imported and not isinstance(unit.node, ast.Import | ast.ImportFrom):
                        self.reached(unit, why)

    # State that outlives a test.

    def _leave_state(self, unit: Unit, why: str) -> effects.State:
        state = effects.State(unit, self._code.packages)
        called = effects.called_names(unit.parts)
        names = sorted(name for name in state.names if not (name in called and self._returns_new_object(name, unit)))
        self.names_changed(names, _through(why, ", ".join(names[:3])), by_state=True)
        return state

    def _returns_new_object(self, name: str, caller: Unit) -> bool:
        """Then `name(...).append(x)` leaves nothing behind."""
        bodies = self._definitions(name, caller.outline)
        return bool(bodies) and not any(effects.State(body, self._code.packages).returns_shared for body in bodies)

    def _may_share_object(self, method: Unit) -> bool:
        """Not if whoever ran the method also made an object of its class."""
        path = (*method.path[:-1], "__init__")
        makers = [body for body in method.outline.bodies if body.path == path]
        if not (makers and self._code.has(method.outline.name)):
            return True
        return not self._code.contexts(method) <= self._code.contexts(makers[-1])

    def _follow_state(self, unit: Unit, why: str) -> None:
        """Whoever called a function may have kept what it returned."""
        state = self._leave_state(unit, why)
        self._follow_wrappers(unit, why)
        for fixture in effects.changed_parameters(unit).intersection(self._recorded.fixtures):
            self.names_changed([fixture], _through(why, f"the shared fixture {fixture}"), by_state=True)
        if state.keeps_result or (state.keeps_in_self and self._may_share_object(unit)):
            self.has_state = True
            why = _through(why, f"what {unit.name} keeps")
            self.hit(self._code.contexts(unit) - {SHARED}, why)
            if unit.decorators:  # a later call does not run it
                self.names_changed([unit.name], why, by_state=True)
        called_as = unit.path[-2:-1] if _is_special(unit.name) else [unit.name]
        contexts = self._code.contexts(unit) - {SHARED}
        callers = [one for name in called_as for one in self._code.mentioning(name, contexts)]
        if unit.name in ("__init__", "__new__", "__post_init__"):
            callers += [one for one in unit.outline.bodies if one.classes == unit.classes and "cls" in one.words]
        for caller in callers:
            if contexts.isdisjoint(self._code.contexts(caller)):
                continue
            if caller.kind == "body":
                self._caller(caller, why)
            elif self._recorded.files[caller.outline.name].is_lazy and effects.has_impure_call(caller.parts):
                self._kept_by_module(caller, why)
        if self._recorded.files[unit.outline.name].is_lazy and any(
            unit.name in one.words for one in unit.outline.units if one.kind == "header"
        ):
            self._effect(unit, why)  # a decorator, which ran once for all tests

    def _follow_wrappers(self, unit: Unit, why: str) -> None:
        """A wrapper that keeps results calls the function once, for all who call it by the wrapper's name."""
        found = [(effects.last_name(one), unit.name) for one in unit.decorators]
        as_argument = rf"[(,]\s*(\w+\.)*{re.escape(unit.name)}\s*[,)]"
        found += [
            pair for one in self._code.matching(unit.name, as_argument) for pair in effects.wrappings(one, unit.name)
        ]
        if unit.classes and unit.name == "__init__":  # a class may be wrapped too, as a singleton
            owner = unit.classes[-1]
            wrappers = [*owner.decorator_list, *(one.value for one in owner.keywords)]
            found += [(effects.last_name(one), owner.name) for one in wrappers]
        for wrapper, target in found:
            if target and self._keeps_results(wrapper):
                self.names_changed([target], _through(why, f"what {wrapper} keeps"), by_state=True)

    def _keeps_results(self, wrapper: str) -> bool:
        if effects.sounds_like_cache(wrapper):
            return True
        for name in self._code.files_with(wrapper, rf"(def|class) {re.escape(wrapper)}\b") if wrapper else ():
            for body in self._code.outline(name).bodies:
                if body.path == (wrapper,) and effects.keeps_in_closure(body):
                    return True
                if body.path in ((wrapper, "__call__"), (wrapper, "__get__"), (wrapper, "__getattr__")):
                    state = effects.State(body, self._code.packages)
                    if state.keeps_result or state.keeps_in_self or state.names:
                        return True
        return False

    def _kept_by_module(self, statement: Unit, why: str) -> None:
        """A test has imported a module, which called the changed code, and which later tests use as it is."""
        name = statement.outline.name
        if statement.kind == "statement" and effects.bound_names(statement) is None:
            changed = {*module_names(name)[-1:], *statement.outline.assigned}
            changed |= {chain[0] for chain in effects.stores(statement.parts)} - {"", "locals", "globals"}
            self.hit(self._code.contexts_of_file(name) - {SHARED}, why)
            self.names_changed(changed, _through(why, name), by_state=True)
        else:
            self.reached(statement, why)

    def _caller(self, unit: Unit, why: str) -> None:
        if ("state", unit) not in self._done:
            if self.contexts.keys().isdisjoint(self._code.contexts(unit)):
                self._waiting.append((unit, why))
            else:
                self._once(("state", unit), partial(self._follow_state, unit, why))

    def _new_body(self, unit: Unit, old: Unit | None) -> None:
        """What the new text of a function leaves behind, if a test runs it."""
        is_run = self._code.contexts(old) if old else unit.name.startswith("test") or _is_special(unit.name)
        if not is_run:
            return
        why = f"{unit.describe()} changed"
        known = {
            ast.dump(node)
            for part in (old.parts if old else ())
            for node in ast.walk(part)
            if isinstance(node, ast.stmt)
        }
        simple = (
            node
            for part in unit.parts
            for node in ast.walk(part)
            if isinstance(node, ast.stmt) and not hasattr(node, "body")
        )
        new = [node for node in simple if ast.dump(node) not in known]
        for root, *rest in effects.stores(new):
            if root in self._recorded.fixtures:
                self.names_changed([root], f"{why}, and changes the shared fixture {root}", by_state=True)
            elif root == "self" and unit.name != "__init__" and not unit.name.startswith(("test", "setUp", "setup")):
                self.names_changed(rest[:1], f"{why}, and changes an object that tests may share", by_state=True)
        called = effects.called_names(unit.parts) - effects.called_names(old.parts if old else ())
        bodies = [unit, *filter(None, [old])]
        for _ in range(_CALL_DEPTH):
            found = [body for name in called for body in self._definitions(name, unit.outline) if body not in bodies]
            bodies, called = bodies + found, {name for body in found for name in effects.called_names(body.parts)}
        for body in bodies:
            if foreign := self._leave_state(body, why).foreign:
                raise Everything(f"{why}, and it may change {foreign} for later tests")

    def _definitions(self, name: str, edited: Outline) -> list[Unit]:
        """The module-level functions of that name. Methods are too many to follow."""
        outlines = [
            edited,
            *(self._code.outline(one) for one in self._code.files_with(f"def {name}") if one != edited.name),
        ]
        return [body for outline in outlines for body in outline.bodies if body.path == (name,)]


def _imported(unit: Unit) -> set[tuple[str, str, str]]:
    """For each name of an import: the module, the attribute if there is one, and the name that is bound."""
    node = unit.node
    if isinstance(node, ast.Import):
        return {(one.name, "", one.asname or one.name.partition(".")[0]) for one in node.names}
    if isinstance(node, ast.ImportFrom):
        return {("." * node.level + (node.module or ""), one.name, one.asname or one.name) for one in node.names}
    return set()


def _mentions(node: ast.AST, names: Iterable[str]) -> bool:
    return not set(re.findall(r"\w+", ast.unparse(node))).isdisjoint(names)
