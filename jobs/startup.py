"""What the driver and each worker do first."""

import gc
import os

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_LIBRARY_DEFAULTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # For a hub model with .bin weights, transformers would ask a conversion service to open a pull request on it.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    # OpenMP's threads would spin while they wait for each other. Beside a busy process, the spinning one then keeps
    # the core from the one that it waits for. OpenMP reads this as torch is imported.
    "OMP_WAIT_POLICY": "PASSIVE",
}


def prepare_process() -> None:
    """A cluster's workers don't inherit the driver's variables, so each sets its own."""
    collect_garbage_less_often()
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)


def collect_garbage_less_often() -> None:
    """At Python's default pace, a quarter of the time that importing torch and transformers takes is collection."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
