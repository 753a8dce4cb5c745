from pathlib import Path

from nox_stages.places import mounts
from nox_stages.util.arguments import option_values


def test_the_users_mounts_are_read_in_every_form():
    options = ["-v", "/a:/in/a:ro", "--volume=./b:/in/b", "-v/c", "--mount", 'type=bind,"src=/d,e",dst=/in/d']
    options += ["--mount=type=volume,source=named,target=/in/named"]
    volumes = option_values(options, "--volume", "-v")
    found = mounts.Mounts(mounts.in_options(Path("/project"), volumes, options))
    paths = ["/in/a/x", "/in/b", "/c", "/in/d", "/in/named"]
    assert list(map(found.outside, paths)) == [*map(Path, ["/a/x", "/project/b", "/c", "/d,e"]), None]
