import os

import pytest

from jobs.startup import collect_garbage_less_often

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
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "SENTLAB_STORAGE"):
    os.environ.pop(name, None)

# Each takes minutes, the longest first. Begun late, one would keep a worker busy long after the other has finished.
SLOW_FILES = (
    "test_on_a_cluster",
    "test_paraphrase_run",
    "test_faults",
    "test_stage",
    "test_ordering_run",
    "test_search_run",
    "test_using_models",
)


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA card, and torch finds none")


@pytest.fixture(scope="session", autouse=True)
def conversions(tmp_path_factory):
    """Keeps the tiny models that CTranslate2 converts out of the user's cache."""
    from huggingface_hub import constants

    folder = tmp_path_factory.mktemp("assets")
    os.environ["HF_ASSETS_CACHE"] = constants.HF_ASSETS_CACHE = str(folder)
    return folder / "sentlab" / "ctranslate2" / "models"
