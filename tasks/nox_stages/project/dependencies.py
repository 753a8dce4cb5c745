"""The dependencies of a project's tests."""

import msgspec


class Member(msgspec.Struct, frozen=True, kw_only=True):
    """A member of a uv workspace whose root is no project, and so stands for all of them."""

    path: str
    is_package: bool
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()


class TestDependencies(msgspec.Struct, frozen=True, kw_only=True):
    __test__ = False  # or pytest would collect it

    origin: str  # where they are listed, as shown to users; empty for an environment that runs no tests
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    members: tuple[Member, ...] = ()
    awaits_python: bool = False  # incomplete: find them again once the interpreter is known
