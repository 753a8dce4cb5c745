"""The parts that suites are built from. `{n}` makes names unique, and `{wobble}` may make a test misbehave."""

# Under plain pytest, with REFERENCE set, a flaky test passes and a listed one is an expected failure.
SUPPORT = """\
import os, time, pytest

IS_FAULTY = os.environ.get("RANK") != "0"
LEAKS = []

class DType:  # hashes by address, as torch's dtypes do
    def __init__(self, name):
        self.name = name

def dtypes():
    spacers = [DType("") for _ in range(os.getpid() % 7)]  # other addresses in each process
    return {DType(name) for name in ("f16", "bf16", "f32", "i8")}

def go_wrong(how):
    if how == "crash":
        os._exit(3)
    if how == "hang":
        time.sleep(600)
    raise ValueError("planted")

def flaky(name, how):
    if IS_FAULTY and "REFERENCE" not in os.environ and not os.path.exists(f"tried-{name}"):
        open(f"tried-{name}", "w").close()
        go_wrong(how)

def listed(name, how):
    if "REFERENCE" in os.environ:
        pytest.xfail("listed")
    if IS_FAULTY:
        go_wrong(how)

def gpus():
    return len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))

def broken(how):
    if IS_FAULTY:
        go_wrong(how)

def check(scope):
    assert scope not in LEAKS, f"a leak in the {scope}"
"""

INCREMENTAL = """\
FAILED = set()

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    if call.excinfo and item.get_closest_marker("incremental"):
        FAILED.add(item.cls)
    yield

def pytest_runtest_setup(item):
    if getattr(item, "cls", None) in FAILED:
        pytest.xfail("an earlier step failed")
"""

SIZES = """\
def pytest_itemcollected(item):
    size = [1, 1, 1, 2, 2, 4][sum(item.originalname.encode()) % 6]
    item.add_marker(pytest.mark.gpus(size))
"""

# `{fault}` is `pass`, or a statement that always goes wrong. test_{n}_head is where a list or a retry may apply.
TESTS = {
    "plain": """
        {mark}
        def test_{n}_head():
            {wobble}
        def test_{n}_tail():
            {fault}
    """,
    "skips": """
        @pytest.mark.skip(reason="never")
        def test_{n}_marked(): assert False
        {mark}
        def test_{n}_head():
            {wobble}
        def test_{n}_skips(): pytest.skip("not here")
        @pytest.mark.xfail
        def test_{n}_expected(): assert not IS_FAULTY
        @pytest.mark.skipif(os.environ.get("RANK") == "0", reason="one rank is enough")
        def test_{n}_tail():
            {fault}
    """,
    "set of parameters": """
        @pytest.mark.parametrize("dtype", dtypes())
        def test_{n}_op(dtype):
            if dtype.name == "bf16":
                {fault}
        {mark}
        def test_{n}_head():
            {wobble}
    """,
    "set, with a flaky member": """
        {mark}
        @pytest.mark.parametrize("size", [1, 2])
        @pytest.mark.parametrize("dtype", list(dtypes()))
        def test_{n}_op(dtype, size):
            if (dtype.name, size) == ("f32", 1):
                {flake}
            if (dtype.name, size) == ("i8", 2):
                {fault}
    """,
    "own teardown": """
        @pytest.fixture
        def own_{n}():
            yield
            {fault}
        def test_{n}_user(own_{n}): pass
        {mark}
        def test_{n}_head():
            {wobble}
    """,
    "shared teardown": """
        @pytest.fixture(scope="{scope}")
        def shared_{n}():
            yield
            {fault}
        class Test{n}:
            def test_{n}_user(self, shared_{n}): pass
            {mark}
            def test_{n}_head(self):
                {wobble}
    """,
    "leak check": """
        LEAKS_{n} = []
        @pytest.fixture(scope="{scope}")
        def check_{n}():
            yield
            if LEAKS_{n}:
                {fault}
        @pytest.mark.usefixtures("check_{n}")
        class Test{n}:
            def test_{n}_leaks(self): LEAKS_{n}.append(1)
            {mark}
            def test_{n}_head(self):
                {wobble}
            def test_{n}_tail(self): pass
    """,
    "parametrized fixture": """
        @pytest.fixture(scope="module", params="ab")
        def model_{n}(request):
            yield
            if request.param == "a":
                {fault}
        def test_{n}_user(model_{n}): pass
        {mark}
        def test_{n}_head(model_{n}):
            {wobble}
    """,
    "unittest": """
        class Test{n}(unittest.TestCase):
            @classmethod
            def tearDownClass(cls):
                {fault}
            def test_{n}_first(self): pass
            {mark}
            def test_{n}_head(self):
                {wobble}
    """,
    "finalizer on the session": """
        @pytest.fixture
        def adds_{n}(request):
            def finalize():
                {fault}
            request.session.addfinalizer(finalize)
        def test_{n}_user(adds_{n}): pass
        {mark}
        def test_{n}_head():
            {wobble}
    """,
    "numbered classes": """
        class Base{n}:
            {mark}
            def test_{n}_op(self):
                if self.dtype.name == "f32":
                    {flake}
                if self.dtype.name == "i8":
                    {fault}
        for number, dtype in enumerate(dtypes()):  # as parameterized_class does
            globals()[f"Test{n}_{{number}}"] = type(f"Test{n}_{{number}}", (Base{n},), {{"dtype": dtype}})
    """,
    "set beside a process's own value": """
        {mark}
        @pytest.mark.parametrize("options", [dict(dtype=dtype, out=os.getpid()) for dtype in dtypes()])
        def test_{n}_op(options):
            if options["dtype"].name == "f32":
                {flake}
            if options["dtype"].name == "i8":
                {fault}
    """,
    "dependency": """
        @pytest.mark.dependency()
        def test_{n}_first(): pass
        {mark}
        @pytest.mark.dependency(depends=["test_{n}_first"])
        def test_{n}_head():
            {wobble}
        @pytest.mark.dependency(depends=["test_{n}_first", "test_{n}_head"])
        def test_{n}_tail():
            {fault}
    """,
    "dependency across another test": """
        @pytest.mark.dependency(name="first-{n}")
        def test_{n}_first(): pass
        {mark}
        def test_{n}_head():
            {wobble}
        @pytest.mark.dependency(depends=["first-{n}"])
        def test_{n}_tail():
            {fault}
    """,
}
# Under plain pytest these need the order of their file, in one process.
IN_FILE_ORDER = {
    "incremental": """
        @pytest.mark.incremental
        class Test{n}:
            {mark}
            def test_{n}_head(self):
                {flake}
            @pytest.mark.xfail(False, reason="only elsewhere")
            def test_{n}_tail(self):
                {fault}
    """,
    "undeclared dependency": """
        DONE_{n} = []
        def test_{n}_first(): DONE_{n}.append(1)
        {mark}
        def test_{n}_head():
            {wobble}
            DONE_{n}.append(2)
        def test_{n}_tail():
            if len(DONE_{n}) < 2:
                pytest.skip("nothing to export from {n}")
            {fault}
    """,
}
# These need more GPUs than they may be given.
ON_GPUS = {
    "skips with few GPUs": """
        @pytest.mark.skipif(gpus() < 3, reason="needs 3 GPUs")
        def test_{n}_marked():
            {fault}
        {mark}
        def test_{n}_head():
            if gpus() < 2:
                pytest.skip("needs 2 GPUs")
            {wobble}
    """,
    "one test for each GPU": """
        @pytest.mark.parametrize("gpu", range(gpus()))
        def test_{n}_on(gpu):
            if gpu == 3:
                {fault}
        {mark}
        def test_{n}_head():
            {wobble}
    """,
}
# Ways in which a conftest fails the session.
HOOKS = {
    "raises": "def pytest_sessionfinish():\n    raise RuntimeError('planted')\n",
    "sets the status": "def pytest_sessionfinish(session):\n    session.exitstatus = pytest.ExitCode.TESTS_FAILED\n",
    "checks after a clean run": (
        "def pytest_sessionfinish(session, exitstatus):\n    if exitstatus == 0:\n        session.exitstatus = 1\n"
    ),
    "checks after the last test": (
        "@pytest.hookimpl(trylast=True)\ndef pytest_runtest_teardown(nextitem):\n    assert nextitem, 'planted'\n"
    ),
    "raises last": "def pytest_unconfigure():\n    raise RuntimeError('planted')\n",
    "finds a leak": "def pytest_sessionfinish():\n    check('session')\n",
}
