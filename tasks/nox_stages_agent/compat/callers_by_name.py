"""How Python's and pytest's own use of files is told from the tests'.

These names need no check. Should one change, what that code does counts as the tests' doing, so less is reused.
"""

import os

PYTEST = f"{os.sep}_pytest{os.sep}"  # a part of its modules' paths
PYTEST_TEMPORARY = f"{os.sep}pytest-of-"  # a part of the path of each `tmp_path`
# Parts of the paths of the modules that list folders in search of packages.
SEARCHERS = ("<frozen importlib", "<frozen site>", f"importlib{os.sep}metadata", "importlib_metadata", "pkg_resources")
IMPORTERS = ("get_code", "_rewrite_test")  # the functions that read a module's source in order to import it
