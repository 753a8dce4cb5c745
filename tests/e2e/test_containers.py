"""Stages in real containers. Every test runs on rootful podman, and `also_on` names more engines for it.

With STAGES_TEST_ALL_ENGINES=1 every test runs on every engine that can run it.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import machine
import nox_stages
import services
from gpu_playback import nvidia_uuid, write_tool
from nox_stages.commands.configuration import load_project
from nox_stages.places.oci.images import image_name
from nox_stages.settings.container import Container
from nox_stages_agent import system
from projects import PASSING, Project, Running, eventually
from users import UsersProject, users_folder

pytestmark = pytest.mark.slow

# "service" is the docker client in front of podman's service.
ENGINES = ("podman", "docker", "rootless", "service")
OWNER = 4242
SECRET = "hunter2-not-on-a-command-line"
WAITS = """
    import pathlib, time
    def test_waits():
        pathlib.Path("up").write_text("")
        time.sleep(600)
"""
# A vendor's image: its Python is a venv, with a package that no index has, and its user is not root.
VENDOR_SETUP = r"""
import pathlib, sysconfig
site = pathlib.Path(sysconfig.get_path("purelib"))
(site / "six.py").write_text("BUILD = 'vendor'\ndef main():\n    import calc\n    print(BUILD, calc.two())\n")
info = site / "six-0.1+vendor.dist-info"
info.mkdir()
(info / "METADATA").write_text("Metadata-Version: 2.1\nName: six\nVersion: 0.1+vendor\n")
(info / "entry_points.txt").write_text("[console_scripts]\nvendor-tool = six:main\n")
(info / "RECORD").write_text("six.py,,\n")
"""
VENDOR_IMAGE = f"""
    FROM {machine.IMAGE}
    COPY vendor.py /
    RUN python3 -m venv --without-pip /opt/vendor && /opt/vendor/bin/python /vendor.py
    ENV PATH=/opt/vendor/bin:/usr/bin:/bin OF_THE_IMAGE=kept
    USER 77
    ENTRYPOINT ["false"]
"""


def also_on(*engines, never=()):
    def decorate(test):
        test.engines, test.never = engines, never
        return test

    return decorate


def pytest_generate_tests(metafunc):
    if "project" in metafunc.fixturenames:
        test = metafunc.function
        wanted = ENGINES if os.environ.get("STAGES_TEST_ALL_ENGINES") else ("podman", *getattr(test, "engines", ()))
        metafunc.parametrize("project", [one for one in wanted if one not in getattr(test, "never", ())], indirect=True)


def engine(project, *words):
    command = [*getattr(project, "as_user", ()), project.engine, *words]
    result = subprocess.run(command, cwd="/", env=project.env, capture_output=True, text=True, timeout=120, check=False)
    return result.stdout.split()


def containers(project):
    return engine(project, "ps", "--all", "--quiet", f"--filter=label={project.label}")


def stage(project, *options, more="", **container):
    container = container or {"image": machine.IMAGE}
    if "name" not in container:
        container["options"] = [*machine.online(), f"--label={project.label}", *options]
    keys = {"engine": project.engine, **container}
    lines = [f"container.{key} = {json.dumps(value)}" for key, value in keys.items()]
    return "\n".join(["[tool.nox-stages.stages.e2e]", *lines, more])


def await_the_test(project, nox):
    eventually(lambda: (project.root / "up").exists() or nox.process.poll() is not None, 200)
    assert (project.root / "up").exists(), nox.output


def not_handed_back(project):
    """What the container made and still belongs to root. These tests run Nox itself as root, too."""
    made = [project.root / "up", *project.root.glob(".nox/stages/envs/*_image-*/lib/**/*")]
    return [path for path in made if path.lstat().st_uid != project.root.stat().st_uid]


@pytest.fixture(scope="module")
def docker_host():
    machine.image()
    machine.program("docker")
    with tempfile.TemporaryDirectory() as folder:  # short, as a socket's path must be
        address = f"unix://{folder}/podman.sock"
        service = subprocess.Popen(["podman", "system", "service", "--time=0", address], cwd=folder)
        try:
            assert eventually(Path(folder, "podman.sock").exists)
            yield address
        finally:
            service.terminate()
            service.wait(60)


@pytest.fixture
def project(request, tmp_path_factory):
    """An engine's tests share one folder, and so its environments. Its name needs quoting, and root does not own it."""
    machine.image()
    machine.root()
    kind = request.param
    if kind == "rootless":
        project = UsersProject(users_folder() / "in a container")
    else:
        project = Project(tmp_path_factory.getbasetemp() / ("in docker" if kind == "docker" else "in a container"))
        os.chown(project.root, OWNER, OWNER)
    project.clear()
    project.engine, project.label = "docker" if kind in ("docker", "service") else "podman", os.urandom(8).hex()
    project.env |= {"DOCKER_HOST": f"unix://{project.root}/none", "DOCKER_BUILDKIT": "0"}
    if kind == "service":
        project.env["DOCKER_HOST"] = request.getfixturevalue("docker_host")
    elif kind == "docker":
        docker = services.docker()
        project.env |= {
            "DOCKER_HOST": f"unix://{docker}/socket",
            "UV_FIND_LINKS": f"{docker}/wheels",
            "UV_OFFLINE": "1",
        }
    yield project
    for container in containers(project):
        engine(project, "kill", container)
        engine(project, "rm", "--force", container)
    project.end_survivors()


@pytest.fixture
def running(project):
    """Starts a container that stays up."""

    def start(*options):
        label = f"--label={project.label}"
        if wheels := project.env.get("UV_FIND_LINKS"):
            options = (*options, f"--volume={wheels}:{wheels}:ro")
        return engine(project, "run", "--detach", label, *machine.online(), *options, machine.IMAGE, "sleep", "900")[0]

    return start


@also_on("docker", "rootless", "service")
def test_two_ranks_in_a_new_container(project):
    test = f"""
        import os, pathlib, shutil, time, calc

        def test_inside():
            assert any(map(os.path.exists, ["/run/.containerenv", "/.dockerenv"]))
            assert pathlib.Path("prepared").read_text() == "set"
            assert (os.environ["WORLD_SIZE"], os.environ["PLAIN"], os.environ["NCCL_DEBUG"]) == ("2", "set", "WARN")
            assert os.environ["A_TOKEN"] == {SECRET[:7]!r} + {SECRET[7:]!r}
            assert os.environ["MY_MODE"] == "slow"
            assert "HOST_PATH" not in os.environ and "nothing-reads-it" not in os.environ.values()
            assert os.environ["TRITON_CACHE_DIR"].startswith(os.getcwd())
            assert shutil.disk_usage("/dev/shm").total == 8 * 2**30
            assert [calc.two, calc.three][int(os.environ["RANK"])]()
            pathlib.Path("up").write_text("")
            while not os.path.exists("seen"):
                time.sleep(0.05)
    """
    more = """
        launcher = "local"
        env.PLAIN = "set"
        pass-env = ["A_TOKEN", "HOST_PATH"]
        inherit-env = ["MY_*"]
        needs.programs = ["python3"]
        before = [["sh", "-c", "test -e /run/.containerenv -o -e /.dockerenv && printf $PLAIN > prepared"]]
    """
    project.make({"tests/e2e/test_it.py": test}, stage(project, more=more))
    shell = {
        "A_TOKEN": SECRET,
        "UNLISTED": "nothing-reads-it",
        "NCCL_DEBUG": "WARN",
        "HOST_PATH": "/bin/sh",
        "MY_MODE": "slow",
    }
    nox = project.start("-s", "e2e", "coverage-report", **shell)
    await_the_test(project, nox)
    described = " ".join(engine(project, "inspect", *containers(project)))
    command_lines = str([system.read_proc(int(path.name), "cmdline") for path in Path("/proc").glob("[0-9]*")])
    project.write({"seen": ""})
    output = nox.finish()

    assert '"Privileged": false' in described
    assert SECRET not in command_lines + described + output + project.stored_text()
    assert "HOST_PATH stays out of the container" in output
    assert project.covered() == {"two", "three"}
    assert list(project.report()["files"]) == ["src/calc/__init__.py"]
    assert not_handed_back(project) == []
    assert containers(project) == []


def test_a_vendors_packages_are_used_and_never_replaced(project):
    test = """
        import os, subprocess, six

        def test_vendor():
            assert (six.BUILD, os.environ["OF_THE_IMAGE"]) == ("vendor", "kept")
            assert subprocess.check_output(["vendor-tool"], text=True) == "vendor 2\\n"
            site = os.path.dirname(six.__file__)
            assert set(os.listdir(site)) - {"__pycache__"} == {"six-0.1+vendor.dist-info", "six.py"}
    """
    files = {"tests/e2e/test_it.py": test, "image/Containerfile": VENDOR_IMAGE, "image/vendor.py": VENDOR_SETUP}
    project.make(files, stage(project, build="image/Containerfile", context="image"), deps=["six>=1.16"])
    try:
        assert "will be built" in project.nox("-s", "doctor")
        assert "six 0.1+vendor is inherited and stays, though the project asks for >=1.16" in project.nox("-s", "e2e")
        assert project.run("e2e")["inputs"]["packages"]["six"] == "0.1+vendor"
        assert "nothing has changed" in project.nox("-s", "e2e")
        (project.root / ".nox/stages/envs/py_default_image-of-another").mkdir()
        assert "1 passed" in project.run_pasted("e2e")
    finally:
        engine(project, "rmi", project.run("e2e")["inputs"]["image_id"])


@also_on(never=("rootless", "docker", "service"))
def test_the_tests_of_a_ci_job_in_the_image_see_what_they_see_in_a_local_container(project):
    image = VENDOR_IMAGE.replace(
        "PATH=/opt/vendor/bin:/usr/bin:/bin", "PYTHONPATH=/opt/libraries LD_LIBRARY_PATH=/opt/so"
    )
    test = """
        import json, os, sys, calc, six

        def test_looks():
            variables = {name: value.replace(sys.prefix, "ENV") for name, value in os.environ.items()}
            seen = {"variables": variables, "six": six.__file__, "user": os.getuid(), "path": sys.path[:3]}
            with open("seen.json", "w") as file:
                json.dump(seen, file)
    """
    name = f"localhost/nox-stages-job-{project.label}"
    files = {"tests/e2e/test_it.py": test, "image/Containerfile": image, "image/vendor.py": VENDOR_SETUP}
    project.make(files, stage(project, image=name, python="/opt/vendor/bin/python", more="ci.in-container = true"))
    assert engine(project, "build", "--quiet", f"--tag={name}", str(project.root / "image"))
    try:
        # The variables of this shell would go to the local container alone.
        project.env = {key: project.env[key] for key in ("PATH", "HOME", "CONTAINERS_CONF", "DOCKER_HOST")}
        project.nox("-s", "e2e", "--", "--stage-seed=1", CI="true")
        local = json.loads(project.read("seen.json"))
        # As a runner starts a job. This machine's Nox stands in for the one that uvx would install.
        of_nox = {sys.prefix, sys.base_prefix, *map(str, Path(nox_stages.__file__).parents[1:2])}
        mounts = [f"--volume={folder}:{folder}:ro" for folder in of_nox] + [f"--volume={project.root}:{project.root}"]
        of_runner = ["HOME=/github/home", "CI=true", "GITHUB_ACTIONS=true", "RUNNER_OS=Linux", "DEPLOY_TOKEN=hidden"]
        options = [*machine.online(), "--user=0", *mounts, *(f"--env={variable}" for variable in of_runner)]
        start = [project.engine, "run", "--rm", *options, f"--workdir={project.root}", f"--entrypoint={sys.executable}"]
        command = [*start, name, "-m", "nox", "-s", "e2e", "--", "--stage-host", "--stage-seed=1"]
        Running(command, project.root, project.env, "").finish()
    finally:
        engine(project, "rmi", name)
    in_job = json.loads(project.read("seen.json"))
    for seen in (local, in_job):
        for of_this_launch in ("HOSTNAME", "COLUMNS"):
            seen["variables"].pop(of_this_launch, None)
    assert local["variables"]["PYTHONPATH"] == "/opt/libraries"
    assert set(in_job.pop("variables").items()) ^ set(local.pop("variables").items()) == set()
    assert in_job == local


def test_an_images_copy_of_the_project_and_its_users_packages(project):
    image = f"""
        FROM {machine.IMAGE}
        RUN echo app:x:77:77::/home/app:/bin/sh >>/etc/passwd && install --directory --owner=77 /home/app
        USER app
        RUN site=$(python3 -m site --user-site; true) && mkdir -p $site/calc /home/app/calc && \\
            touch $site/calc/__init__.py $site/of_the_user.py /home/app/calc/__init__.py
        ENV PYTHONPATH=/home/app
    """
    test = """
        import subprocess, sys, of_the_user
        def test_elsewhere():
            subprocess.run([sys.executable, "-c", "import calc; calc.two()"], cwd="/", check=True)
    """
    files = {"tests/e2e/test_it.py": test, "image/Containerfile": image}
    settings = stage(project, build="image/Containerfile", context="image")
    try:
        output = project.make(files, settings).nox("-s", "e2e", ok=False)
        assert "would import calc from /home/app/calc/__init__.py, and not from this checkout" in output
        # In a flat layout setuptools installs a finder, which Python would ask after it has looked in the image.
        (project.root / "src/calc").rename(project.root / "calc")
        flat = project.read("pyproject.toml").replace("flit_core.buildapi", "setuptools.build_meta")
        flat = flat.replace("flit_core", "setuptools") + 'env.PYTHONPATH = ""\n[tool.setuptools]\npackages = ["calc"]'
        project.write({"pyproject.toml": flat}).nox("-s", "e2e")
    finally:
        engine(project, "rmi", image_name(load_project(project.root), Container(build="image/Containerfile")))


@also_on("docker")
def test_a_running_container_with_the_project_at_another_path(project, running):
    name = running(f"--volume={project.root}:/elsewhere")
    test = """
        import os, sys, calc
        def test_inside():
            assert calc.two() and os.getcwd() == "/elsewhere" and sys.dont_write_bytecode
    """
    project.make({"tests/e2e/test_it.py": test}, stage(project, name=name))
    project.nox("-s", "e2e", "coverage-report")
    assert project.covered() == {"two"}
    assert "1 passed" in project.run_pasted("e2e", "--stage-env", "PYTHONDONTWRITEBYTECODE=1")
    engine(project, "exec", name, "mkdir", "-p", "/usr/lib/python3/dist-packages/new-1.dist-info")
    assert "what is installed in the container changed" in project.nox("-s", "e2e")

    nox = project.write({"tests/e2e/test_it.py": WAITS}).start("-s", "e2e")
    await_the_test(project, nox)
    nox.process.kill()
    nox.finish(ok=False)
    others = ["exec", name, "sh", "-c", "cat /proc/[0-9]*/comm"]
    assert eventually(lambda: set(engine(project, *others)) - {"sh", "cat"} == {"sleep"}), engine(project, *others)


def test_a_running_container_that_cannot_serve(project, running):
    for name, message in [
        ("no-such-container", f"does not exist in {project.engine}"),
        (running(), "is not mounted in the container"),
        (running(f"--volume={project.root}:/elsewhere:ro"), "may not write to /elsewhere"),
        (running(f"--volume={project.root}:/elsewhere", "--user=77"), "or as the user who runs Nox"),
    ]:
        project.make({"tests/e2e/test_it.py": PASSING}, stage(project, name=name))
        assert message in project.nox("-s", "e2e", ok=False)


def test_no_engine_and_the_way_around_it(make, tmp_path):
    project = make({"tests/e2e/test_it.py": PASSING}, '[tool.nox-stages.stages.e2e]\ncontainer.image = "any"')
    output = project.nox("-s", "e2e", ok=False, PATH=str(tmp_path))
    assert "neither docker nor podman is on PATH" in output
    assert "--stage-host" in output
    path = str(Path(sys.executable).parent)
    project.nox("-s", "e2e", "--", "--stage-host", PATH=path)
    assert project.outcomes("e2e") == {"test_one": "passed"}  # and the run that found no engine has gone


@also_on("docker", "service")
def test_each_way_of_not_starting_has_its_message(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for settings, message in [
            (stage(project, image="localhost/absent"), "the image localhost/absent is not in"),
            (stage(project, image=machine.IMAGE, python="python9"), "there is no Python in the image"),
            (stage(project, "--no-such-option"), "Check `container.options`"),
            (stage(project, build="Containerfile"), "could not build Containerfile"),
            (stage(project, image=f"127.0.0.1:{closed.getsockname()[1]}/absent"), "could not be pulled"),
        ]:
            files = {"tests/e2e/test_it.py": PASSING, "Containerfile": "FROM scratch\nCOPY absent /\n"}
            project.make(files | {".dockerignore": ".nox"}, settings)
            assert message in project.nox("-s", "e2e", ok=False)
    assert containers(project) == []


@also_on(never=["rootless"])  # limits need control groups of the user's own
def test_running_out_of_memory_costs_one_test(project):
    test = PASSING + "\ndef test_greedy():\n    assert b'x' * 2**30\n\ndef test_after():\n    pass\n"
    project.make({"tests/e2e/test_it.py": test}, stage(project, "--memory=400m", "--memory-swap=400m"))
    assert "ran out of memory" in project.nox("-s", "e2e", ok=False)
    assert project.outcomes("e2e") == {"test_one": "passed", "test_greedy": "crashed", "test_after": "passed"}


@also_on(never=["rootless"])
def test_a_stage_that_is_killed_for_memory_says_so(project):
    test = """
        import os, pathlib
        def test_greedy():
            pathlib.Path(f"/proc/{os.getppid()}/oom_score_adj").write_text("1000")  # the supervisor goes first
            assert b"x" * 2**30
    """
    project.make({"tests/e2e/test_it.py": test}, stage(project, "--memory=400m", "--memory-swap=400m"))
    assert "the container ran out of memory" in project.nox("-s", "e2e", ok=False)


def started_and_waiting(project):
    project.make({"tests/e2e/test_it.py": WAITS}, stage(project))
    nox = project.start("-s", "e2e")
    await_the_test(project, nox)
    return nox


@also_on("docker")
def test_a_container_that_dies_is_named_and_its_files_handed_back(project):
    nox = started_and_waiting(project)
    engine(project, "kill", *containers(project))
    assert "the container died while the stage ran" in nox.finish(ok=False)
    assert project.outcomes("e2e") == {"test_waits": "not-run"}
    assert not_handed_back(project) == []
    assert containers(project) == []


@also_on("docker", "rootless")
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_cancelled_job_leaves_no_container(project, how):
    nox = started_and_waiting(project)
    nox.process.send_signal(how)
    nox.finish(ok=False)
    assert eventually(lambda: not containers(project))
    assert not_handed_back(project) == []


@also_on(never=["docker", "rootless", "service"])
def test_only_the_leased_gpus_are_asked_of_the_engine(project, tmp_path):
    """There is no GPU to pass, so podman refuses, and its complaint shows what it was asked for."""
    write_tool(tmp_path, gpus=2, busy=[0])
    project.make({"tests/e2e/test_it.py": PASSING}, stage(project, more="devices = 1"))
    output = project.nox("-s", "e2e", ok=False, PATH=f"{tmp_path}:{project.env['PATH']}")
    assert f"nvidia.com/gpu={nvidia_uuid(1)}" in output
    assert nvidia_uuid(0) not in output
    assert "Container Toolkit" in output
    assert containers(project) == []


@also_on("docker")
def test_git_trusts_the_checkout(project):
    test = """
        import subprocess, calc
        def test_git():
            assert calc.one() and subprocess.check_output(["git", "config", "our.key"], text=True) == "kept\\n"
            subprocess.run(["git", "rev-parse", "HEAD"], check=True)
    """
    more = """
        env = { GIT_CONFIG_COUNT = "1", GIT_CONFIG_KEY_0 = "our.key", GIT_CONFIG_VALUE_0 = "kept" }
        before = [["git", "status"]]
    """
    project.make({"tests/e2e/test_it.py": test}, stage(project, "--volume=/usr/bin/git:/usr/bin/git:ro", more=more))
    owner = project.root.stat().st_uid
    os.chown(project.root, 0, 0)
    project.commit()
    os.chown(project.root, owner, owner)
    project.nox("-s", "e2e")


@also_on("docker", "service", never=["podman", "rootless"])
def test_doctor_shows_the_daemons_version(project):
    project.make({"tests/e2e/test_it.py": PASSING}, stage(project))
    [version] = engine(project, "version", "--format={{.Server.Version}}")
    assert re.search(rf"docker: .*; daemon {re.escape(version)}", project.nox("-s", "doctor"))


def test_tox_lines_follow_the_images_python(project):
    [minor] = engine(project, "run", "--rm", machine.IMAGE, "python3", "-c", "import sys; print(sys.version_info[1])")
    tox = f"[testenv]\ndeps =\n py3{minor}: idna\n !py3{minor}: ./absent\n"
    project.make({"tests/e2e/test_a.py": "import idna\n" + PASSING, "tox.ini": tox}, stage(project))
    project.write({"pyproject.toml": project.read("pyproject.toml").replace("\ntest = ", "\nunused = ")})
    project.nox("-s", "e2e")
    assert project.outcomes("e2e") == {"test_one": "passed"}


def test_a_spoiler_is_found_in_the_container(project):
    tests = """
        import os, calc
        def test_spoils():
            calc.spoiled = any(map(os.path.exists, ["/run/.containerenv", "/.dockerenv"]))
        def test_victim():
            assert not getattr(calc, "spoiled", False)
    """
    project.make({"tests/e2e/test_it.py": tests}, stage(project)).nox("-s", "e2e", ok=False)
    output = project.nox("-s", "flaky", "--", "tests/e2e/test_it.py::test_victim", "--stage-repeat=1", ok=False)
    assert "is spoiled by tests/e2e/test_it.py::test_spoils" in output
