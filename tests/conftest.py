import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from jobs.startup import collect_garbage_less_often
from tests import cuda_stand_in

collect_garbage_less_often()

# Set before any test imports these libraries: nothing in the tests may reach beyond this machine.
os.environ.update(
    HF_HUB_OFFLINE="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # on tiny models, further threads only spin and slow the other tests
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")  # so that `auto` means fp32 on CPUs that have bf16 too
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "SENTLAB_STORAGE"):
    os.environ.pop(name, None)

# A test that uses one of these, even through another fixture, gets the `ray` marker.
RAY_FIXTURES = {"shared_head", "cluster", "ray_in_this_process"}

# The longest first. Begun late, one would keep a worker busy long after the other has finished.
SLOW_FILES = (
    "test_on_a_cluster",
    "test_faults",
    "test_paraphrase_run",
    "test_ordering_run",
    "test_api",
    "test_features",
    "test_using_models",
    "test_training",
    "test_cost",
    "test_example",
    "test_status",
    "test_doctor",
    "test_search_run",
    "test_plugin_run",
)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marker
def pytest_collection_modifyitems(items):
    for item in items:
        if RAY_FIXTURES.intersection(item.fixturenames):
            item.add_marker("ray")
        if "gpu" in item.fixturenames:
            item.add_marker("gpu")
    ranks = {name: rank for rank, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU, or the stand-in: python -m tests.cuda_stand_in python -m pytest -m gpu")


@pytest.fixture
def gpu():
    """The name of a GPU, real or the stand-in. A test that uses it, even through another fixture, is marked `gpu`."""
    return "cuda"


@pytest.fixture
def stand_in(gpu):
    """For a test that no real GPU can run."""
    if not cuda_stand_in.is_in_use():
        pytest.skip("needs the CUDA stand-in")
    return gpu


@pytest.fixture(params=cuda_stand_in.GPUS)
def each_gpu(request, gpu, monkeypatch):
    """A GPU without bf16 and flash attention, and one with them. The stand-in is each in turn, and a real GPU one."""
    import torch

    monkeypatch.setenv(cuda_stand_in.GPU_VARIABLE, request.param)
    if (torch.cuda.get_device_capability() >= (8, 0)) != (cuda_stand_in.current_gpu().capability >= (8, 0)):
        pytest.skip(f"this GPU is not like the {request.param}")
    return gpu


@pytest.fixture(scope="session", autouse=True)
def ray_starts(request):
    """Lists the Rays started since the last call, by their folders. These hold logs, and stay after a failure."""
    os.environ["RAY_TMPDIR"] = folder = tempfile.mkdtemp(prefix="tests-", dir="/tmp")  # short, as it holds sockets
    seen = set()

    def new():
        found = set(Path(folder).glob("ray/session_2*")) - seen
        seen.update(found)
        return found

    yield new
    if not request.session.testsfailed:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def only_marked_tests_start_ray(request, ray_starts):
    yield
    if ray_starts() and not request.node.get_closest_marker("ray"):
        pytest.fail("This test started Ray. Give it @pytest.mark.ray, so that `make quick` leaves it out.")


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Training on a GPU collects garbage often, and would each time walk through all that the libraries hold."""
    if cuda_stand_in.is_in_use():
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def conversions(tmp_path_factory):
    """Keeps the tiny models that CTranslate2 converts out of the user's cache."""
    from huggingface_hub import constants

    folder = tmp_path_factory.mktemp("assets")
    os.environ["HF_ASSETS_CACHE"] = constants.HF_ASSETS_CACHE = str(folder)
    return folder / "sentlab" / "ctranslate2" / "models"
