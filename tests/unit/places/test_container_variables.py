"""Which of the machine's variables follow into a container."""

from pathlib import PurePosixPath

import pytest

from calls import call
from nox_stages.places.container import ContainerPlace
from nox_stages.places.mounts import Mount, Mounts
from nox_stages.plan.variables import MACHINE, READ, Variable
from nox_stages.util.errors import StageError
from projects import PASSING


class Unopened(ContainerPlace):
    supervisor = None
    mount_option = "--volume"


@pytest.mark.parametrize(
    ("mounted", "expected"),
    [
        ("certs/ca.pem", {"SSL_CERT_FILE": "/inside"}),
        ("certs", {}),  # perhaps mounted for another reason
        ("other", {}),
    ],
)
def test_only_a_ca_bundle_with_a_mount_of_its_own(here, mounted, expected):
    project = call(here.make({"tests/test_it.py": PASSING, "certs/ca.pem": ""})).project
    place = Unopened(project, Mounts([Mount(here.root / mounted, PurePosixPath("/inside"))]), "python")
    bundle = Variable(str(here.root / "certs/ca.pem"), MACHINE)
    assert place.translate_variables({"SSL_CERT_FILE": bundle, "LD_PRELOAD": bundle}) == expected


def test_a_path_that_the_tests_read_must_be_mounted(here):
    project = call(here.make({"tests/test_it.py": PASSING})).project
    place = Unopened(project, Mounts([Mount(here.root, PurePosixPath("/inside"))]), "python")
    with pytest.raises(StageError, match="needs DATASETS from the shell"):
        place.translate_variables({"DATASETS": Variable(str(here.root.parent), READ)})
