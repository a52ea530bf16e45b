"""Puts the stand-in behind `torch.cuda`, which in a CPU build only raises."""

import ctypes
import os
from types import SimpleNamespace

import torch

from tests.cuda_stand_in import current_gpu, graphs
from tests.cuda_stand_in.kernels import KERNELS

_GENERATOR = torch.Generator()
_KERNEL_LIBRARY = torch.library.Library("aten", "IMPL", "CUDA")  # its kernels last as long as it does


def _device_count():
    return 0 if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") else 1


def _start():
    """torch calls this before it first makes a tensor on the GPU."""
    if not _device_count():
        raise RuntimeError("No CUDA GPUs are available")
    torch.cuda._initialized = True


def _properties(device=None):
    _start()
    name, (major, minor), memory = current_gpu()
    return SimpleNamespace(name=name, major=major, minor=minor, total_memory=memory, multi_processor_count=1)


def _current_device():
    _start()
    return 0


def _random_state(device="cuda"):
    _start()
    return _GENERATOR.get_state()


def _new_storage(kind, *size, **options):
    """A CPU build leaves the GPU out of this constructor, which `deepcopy` and `torch.load` call."""
    if torch.device(options.get("device") or "cpu").type == "cuda":
        return torch.empty(size or 0, dtype=torch.uint8, device=options["device"]).untyped_storage()
    return torch._C.StorageBase.__new__(kind, *size, **options)


def _memory_functions(library):
    library.memory_in_use.restype = library.most_memory_in_use.restype = ctypes.c_int64

    def free_and_total(device=None):
        total = _properties().total_memory
        return total - library.memory_in_use(), total

    return {
        "mem_get_info": free_and_total,
        "memory_allocated": lambda device=None: library.memory_in_use(),
        "memory_reserved": lambda device=None: library.memory_in_use(),
        "max_memory_allocated": lambda device=None: library.most_memory_in_use(),
        "max_memory_reserved": lambda device=None: library.most_memory_in_use(),
        "reset_peak_memory_stats": lambda device=None: library.reset_most_memory_in_use(),
        "empty_cache": lambda: None,
    }


# torch._dynamo tells these apart by identity as it is imported, so no function may serve under two names.
_DEVICE_FUNCTIONS = {
    "_lazy_init": _start,
    "is_available": lambda: _device_count() > 0,
    "device_count": _device_count,
    "current_device": _current_device,
    "set_device": lambda device: _start(),
    "_exchange_device": lambda index: _current_device(),
    "_maybe_exchange_device": lambda index: _current_device(),
    "get_device_properties": _properties,  # from which torch reads the name and the capability
}
_RANDOM_FUNCTIONS = {
    "default_generators": (_GENERATOR,),
    "manual_seed": lambda seed: _GENERATOR.manual_seed(seed),
    "manual_seed_all": lambda seed: _GENERATOR.manual_seed(seed),
    "get_rng_state": _random_state,
    "set_rng_state": lambda state, device="cuda": _GENERATOR.set_state(state),
}
_GRAPH_FUNCTIONS = {
    "Stream": graphs.Stream,
    "stream": graphs.stream,
    "current_stream": graphs.current_stream,
    "synchronize": lambda device=None: graphs.current_stream().synchronize(),
    "is_current_stream_capturing": lambda: graphs.current_stream().is_capturing(),
    "CUDAGraph": graphs.CUDAGraph,
    "graph": graphs.graph,
    "graph_pool_handle": lambda: (0, 1),
}


def install(library):
    """`library` is device.cpp, which was loaded before torch."""
    for name, kernel in KERNELS.items():
        _KERNEL_LIBRARY.impl(name, kernel)
    library.add_device(ctypes.c_void_p(_GENERATOR._cdata))

    for name, value in (_DEVICE_FUNCTIONS | _RANDOM_FUNCTIONS | _GRAPH_FUNCTIONS | _memory_functions(library)).items():
        setattr(torch.cuda, name, value)
    torch.accelerator.current_stream = lambda device=None: graphs.current_stream()
    torch.backends.cudnn.is_acceptable = lambda tensor: False  # torch's own would also warn that it has no cuDNN
    torch.backends.cuda.is_flash_attention_available = lambda: True
    torch.UntypedStorage.__new__ = staticmethod(_new_storage)
    torch.version.cuda = "13.0"
