"""Stages under Apptainer: as root with a SIF, and as an ordinary user with a sandbox."""

import json
import os
import signal
import socket
import subprocess
from textwrap import dedent

import pytest

import machine
import services
from gpu_playback import write_tool
from hosts import MPIRUN, SRUN, alone_on_the_hosts
from image_registry import serving_the_image
from projects import PASSING, Project, Running, eventually
from ranks import TABLE
from users import UsersProject, users_folder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hosts")]

ODD = """$(touch ran) `a` "b' c"""
INSIDE = f"""
    import json, os, socket, subprocess, sys, calc

    def test_inside():
        rank = int(os.environ["RANK"])
        assert os.path.isdir("/.singularity.d") and not os.path.exists("/usr/bin/srun")
        assert not {{"STRAY", "SSH_CONNECTION", "LD_PRELOAD"}} & set(os.environ)
        assert os.environ["OURS"] == os.environ["NCCL_ODD"] == os.environ["OMPI_ODD"] == {ODD!r}
        assert os.environ["PATH"].startswith(os.path.dirname(sys.executable) + ":/usr/local/bin:")
        subprocess.run([sys.executable, "-c", f"import calc; (calc.one, calc.two)[{{rank}}]()"], check=True)
        seen = [socket.gethostname(), os.readlink("/proc/self/ns/mnt"), os.getenv("CUDA_VISIBLE_DEVICES")]
        json.dump(seen, open(f"rank-{{rank}}", "w"))
"""
SHELL = {"STRAY": "1", "NCCL_ODD": ODD, "OMPI_ODD": ODD}


def container(project, more="", image=None, options=(), engine="apptainer", **keys):
    certificates = os.environ.get("SSL_CERT_FILE")
    trust = [f"--bind={certificates}:/ca.pem:ro", "--env=SSL_CERT_FILE=/ca.pem"] if certificates else []
    keys |= {"engine": engine, "image": str(image or project.image), "options": [*project.options, *trust, *options]}
    lines = [f"container.{key} = {json.dumps(value)}" for key, value in keys.items()]
    return TABLE + "\n".join([*lines, f"env.OURS = {json.dumps(ODD)}", dedent(more)])


@pytest.fixture
def project(request, tmp_path_factory):
    folder = services.apptainer()
    if getattr(request, "param", "root") == "root":
        machine.root()
        project = Project(tmp_path_factory.getbasetemp() / "under apptainer")
        project.image, project.options = folder / "image.sif", ["--userns"]  # root may lack a capability
    else:
        project = UsersProject(users_folder() / "apptainer")
        project.image, project.options = folder / "sandbox", []  # /dev/fuse may be for root alone
    project.clear()
    project.env["PATH"] += f":{folder}/bin"
    project.env["DOCKER_HOST"] = f"unix://{project.root}/none"  # for `doctor`
    yield project
    project.end_survivors()


@pytest.fixture
def hosts():
    with alone_on_the_hosts() as hosts:
        yield hosts


def seen(project):
    return [json.loads(project.read(f"rank-{rank}")) for rank in (0, 1)]


@pytest.mark.parametrize(("project", "engine"), [("root", "apptainer"), ("user", "singularity")], indirect=["project"])
def test_two_ranks_in_one_container(project, engine):
    home = project.root / "home"
    site = f"home/.local/lib/{next((services.apptainer() / 'sandbox/usr/lib').glob('python3.*')).name}/site-packages"
    files = {
        "tests/distributed/test_it.py": INSIDE + "        assert subprocess.call([sys.executable, '-m', 'mine'])",
        f"{site}/mine.py": "",
    }
    project.make(files, container(project, 'launcher = "local"', engine=engine))
    project.nox("-s", "distributed", "coverage-report", HOME=str(home), **SHELL)
    assert project.covered() == {"one", "two"}
    assert seen(project)[0] == seen(project)[1]
    assert not project.survivors()
    assert not (project.root / "ran").exists()


def test_the_images_packages_are_inherited_and_pasted_commands_run(project, tmp_path):
    info = {"six-0.1+vendor.dist-info/METADATA": "Metadata-Version: 2.1\nName: six\nVersion: 0.1+vendor\n"}
    Project(tmp_path).write({"six.py": "BUILD = 'vendor'\n", "six-0.1+vendor.dist-info/RECORD": "six.py,,\n", **info})
    test = "import os, six, calc\ndef test_it():\n    assert calc.one() and six.BUILD and os.environ['HF_HOME']"
    settings = container(project, 'launcher = "none"', options=[f"--bind={tmp_path}:/usr/lib/python3/dist-packages:ro"])
    project.make({"tests/distributed/test_it.py": test}, settings, deps=["six"])
    project.nox("-s", "distributed", HF_HOME="/var/tmp")  # Apptainer's own settings mount that
    assert project.run("distributed")["inputs"]["packages"]["six"] == "0.1+vendor"
    assert "1 passed" in project.run_pasted("distributed", HF_HOME="/var/tmp")


@pytest.mark.parametrize("project", ["root", "user"], indirect=True)
def test_srun_starts_a_container_for_each_rank(project, hosts):
    failing = "\n    def test_uneven():\n        assert os.environ['RANK'] == '0'\n\n    def test_after(): pass\n"
    project.make({"tests/distributed/test_it.py": INSIDE + failing}, container(project, SRUN + "devices = 1"))
    project.nox("-s", "install")
    hosts.nox(project, "-s", "distributed", "coverage-report", ok=False, **SHELL)
    assert project.outcomes("distributed") == {"test_inside": "passed", "test_uneven": "failed", "test_after": "passed"}
    assert [(host, gpus) for host, _, gpus in seen(project)] == [("far1", "0"), ("far2", "0")]
    assert project.covered() == {"one", "two"}
    assert eventually(lambda: not project.survivors())
    assert not (project.root / "ran").exists()


def test_commands_with_and_without_ranks_under_srun(project, hosts):
    script = "import os, sys, calc; os.stat('/.singularity.d'); "
    script += "open(sys.argv[1], 'a').write(os.getenv('RANK', '-') * calc.one())"
    commands = f"""
        commands.alone = {{ command = ["python", "-c", {json.dumps(script)}, "alone"], world-size = false }}
        commands.ranks = ["python", "-c", {json.dumps(script)}, "ranks"]
    """
    project.make({}, container(project, SRUN + dedent(commands)))
    project.nox("-s", "install")
    hosts.nox(project, "-s", "distributed")
    assert (project.read("alone"), sorted(project.read("ranks"))) == ("-", ["0", "1"])
    output = project.nox("-s", "explain", "--", "distributed", "--stage-json")
    [plan] = json.loads(output[output.index("[\n") : output.rindex("]") + 1])
    Running([*hosts.login, "sh", "-c", plan["paste"]], project.root, project.env, "").finish()
    assert (project.read("alone"), sorted(project.read("ranks"))) == ("--", ["0", "0", "1", "1"])


def test_mpirun_joins_containers_on_two_hosts(project, hosts):
    collective = "        from mpi4py import MPI\n        assert MPI.COMM_WORLD.allreduce(1) == 2\n"
    project.make({"tests/distributed/test_it.py": INSIDE + collective}, container(project, MPIRUN), machine.MPI)
    project.nox("-s", "install")
    hosts.nox(project, "-s", "distributed", "coverage-report", **SHELL)
    assert [host for host, *_ in seen(project)] == ["far1", "far2"]
    assert project.covered() == {"one", "two"}


@pytest.mark.parametrize("project", ["user"], indirect=True)
def test_a_sif_is_unpacked_if_the_user_may_not_mount_it(project):
    settings = container(project, 'launcher = "none"', services.apptainer() / "image.sif")
    output = project.make({"tests/distributed/test_it.py": PASSING}, settings).nox("-s", "distributed")
    may_mount = subprocess.call([*project.as_user, "test", "-w", "/dev/fuse"], timeout=60) == 0
    assert ("is unpacked once" in output) is not may_mount
    assert "unpacked" not in project.nox("-s", "distributed")


def test_a_squashfuse_that_may_hang_is_no_obstacle(fresh):
    machine.root()
    fresh.image, fresh.options = services.apptainer() / "image.sif", ["--userns"]
    fresh.make({"tests/distributed/test_it.py": PASSING}, container(fresh, 'launcher = "none"'))
    as_packaged = (services.apptainer() / "as-packaged").resolve()  # first, or Debian's squashfuse would be used
    fresh.nox("-s", "distributed", PATH=f"{as_packaged}:{fresh.env['PATH']}")
    assert fresh.outcomes("distributed") == {"test_one": "passed"}


def test_a_killed_nox_leaves_nothing(project):
    test = "import time\ndef test_waits():\n    open('up', 'w')\n    time.sleep(600)\n"
    nox = project.make({"tests/distributed/test_it.py": test}, container(project)).start("-s", "distributed")
    assert eventually((project.root / "up").exists, 200), nox.output
    nox.process.send_signal(signal.SIGKILL)
    nox.finish(ok=False)
    assert eventually(lambda: not project.survivors())


def test_leased_gpus_bring_the_vendors_option_and_the_mask(project, tmp_path):
    write_tool(tmp_path, gpus=2, busy=[0])
    spy = f'#!/bin/sh\necho "$*" >> {tmp_path}/asked\nexec {services.apptainer()}/bin/apptainer "$@"\n'
    (tmp_path / "apptainer").write_text(spy)
    (tmp_path / "apptainer").chmod(0o755)
    test = "import os, calc\ndef test_mask():\n    assert os.environ['CUDA_VISIBLE_DEVICES'] == str(calc.one())\n"
    project.make({"tests/distributed/test_it.py": test}, container(project, 'launcher = "none"\ndevices = 1'))
    project.nox("-s", "distributed", PATH=f"{tmp_path}:{project.env['PATH']}")
    assert " --nv " in (tmp_path / "asked").read_text().splitlines()[-1]


def test_an_image_from_a_registry_is_pulled_once(project, tmp_path):
    shell = {"APPTAINER_NOHTTPS": "1", "APPTAINER_CACHEDIR": str(tmp_path / "cache")}
    with serving_the_image(tmp_path / "registry") as name:
        settings = container(project, 'launcher = "none"', f"docker://{name}")
        project.make({"tests/distributed/test_it.py": PASSING}, settings)
        assert "will be pulled" in project.nox("-s", "doctor", **shell)
        project.nox("-s", "distributed", **shell)
    assert "distributed: ready\n" in project.nox("-s", "doctor", **shell)
    assert project.run("distributed")["inputs"]["image"] == f"docker://{name}"


def test_each_way_of_not_starting_has_its_message(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for settings, message in [
            (container(project, image="python:3.12"), 'write "docker://python:3.12"'),
            (container(project, image="noxfile.py"), "must be a SIF file"),
            (container(project, python="python9"), "there is no Python in the image"),
            (container(project, options=["--no-such-option"]), "Check `container.options`"),
            (container(project, image=f"docker://127.0.0.1:{closed.getsockname()[1]}/absent"), "could not be pulled"),
        ]:
            project.make({"tests/distributed/test_it.py": PASSING}, settings)
            assert message in project.nox("-s", "distributed", ok=False)
    assert "module load apptainer" in project.nox("-s", "distributed", ok=False, PATH=str(project.root))
