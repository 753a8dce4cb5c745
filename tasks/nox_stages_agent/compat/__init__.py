"""The only part of the agent that touches other packages' private or undocumented names.

Each module checks its names before they are relied on. When one is gone, the agent takes a slower way that does not
need it, or refuses with `Unsupported`. `tests/unit/agent/compat` renames each of them to show that.
"""


class Unsupported(Exception):
    """A release lacks something that the agent needs. The message names the release, and says what to do."""

    def __init__(self, package: str, version: str, lacks: str) -> None:
        super().__init__(
            f"nox-stages does not support {package} {version}, which has no `{lacks}`. "
            f"Upgrade nox-stages, or use an earlier {package}"
        )


def require(package: str, version: str, owner: object, *paths: str) -> None:
    """Check that `owner` has these attributes. A path such as `a.b` is an attribute of an attribute."""
    for path in paths:
        found = owner
        for name in path.split("."):
            if not hasattr(found, name):
                raise Unsupported(package, version, path)
            found = getattr(found, name)
