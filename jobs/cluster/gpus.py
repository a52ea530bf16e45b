"""Whether torch can compute on this machine's GPUs, and if it can't, what to do about it.

Counting GPUs is not enough: torch counts those too whose driver is too old for it, or that it has no kernels for.
"""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import warnings
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from corpora.errors import InputError, first_line

WITHOUT_GPU = "To run on CPUs, set resources.gpu=0."
WITHOUT_CUDA = "To run on the CPU, leave out --device."

_OLDEST_DRIVERS = {"11": 450, "12": 525, "13": 580}  # by CUDA's major version
_BUILDS = "https://pytorch.org/get-started/locally/ gives the command"
_IN_USE = ("out of memory", "busy or unavailable")
_SMI_SECONDS = 60
_PCI_DEVICES, _NVIDIA = Path("/sys/bus/pci/devices"), "0x10de"
_DEVICE_FILES = Path("/dev")
_CUDA, _HIP, _ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: int = 0  # bytes
    fault: str | None = None  # a whole message
    is_found: bool = True  # by torch. A build without CUDA finds none, and nor does any behind a broken driver


class Build(NamedTuple):
    """Of torch, with the version of CUDA or of ROCm's HIP that it is for."""

    version: str
    cuda: str | None
    hip: str | None


def torch_build() -> Build:
    """Returns torch's build, from torch's own record if it is not imported yet, as that takes seconds."""
    if "torch.version" in sys.modules:
        record = vars(sys.modules["torch.version"])
    else:
        spec = find_spec("torch")
        assert spec and spec.origin, "torch is a dependency"
        record = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return Build(record["__version__"], record.get("cuda"), record.get("hip"))


def may_have_gpus() -> bool:
    """Returns False if the GPUs are hidden, or if torch is built for CPUs and none shows. It starts no torch."""
    build = torch_build()
    return not are_hidden() and bool(build.cuda or build.hip or shutil.which("nvidia-smi") or _vendor_with_a_driver())


def listed_by_driver() -> list[tuple[str, str]]:
    """Returns each GPU's name and its driver's version. Raises OSError if nvidia-smi is missing or fails."""
    rows = (line.rpartition(", ") for line in _ask_driver("name,driver_version").splitlines())
    return [(name, driver) for name, _, driver in rows if name]


def are_exclusive() -> bool:
    """Returns whether a GPU here takes only one process at a time, as on many Slurm clusters."""
    try:
        return "Exclusive" in _ask_driver("compute_mode")
    except OSError:
        return False


def _ask_driver(fields: str) -> str:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_SMI_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise OSError(f"nvidia-smi gave no answer in {_SMI_SECONDS} seconds") from error
    if answer.returncode:
        raise OSError(" ".join((answer.stdout + answer.stderr).split()) or "nvidia-smi failed")
    return answer.stdout


def hiding_variable() -> str | None:
    """Returns the variable that hides every GPU from torch, if one does."""
    names = (_ROCR, _naming_variable()) if torch_build().hip else (_CUDA,)
    return next((name for name in names if os.environ.get(name) in ("", "-1")), None)


def are_hidden() -> bool:
    return hiding_variable() is not None


def hide_gpus() -> None:
    os.environ[_CUDA] = ""
    if torch_build().hip:
        os.environ[_HIP] = "-1"  # HIP may take an empty one for none set


def show_only(indices: list[int], count: int) -> None:
    """Hides all but these of the `count` GPUs that are visible now."""
    agree_on_visible_gpus()
    visible = os.environ.get(_naming_variable())
    names = visible.split(",") if visible else list(map(str, range(count)))
    _show(",".join(names[index] for index in indices))


def agree_on_visible_gpus() -> None:
    """Call before Ray is imported, which fails on an AMD machine that has only ROCR's variable, as Slurm sets it.

    Ray reads HIP's variable where it detects an AMD GPU, and otherwise CUDA's. So under ROCm both must say the same.
    """
    if _ROCR in os.environ and _HIP not in os.environ:  # HIP counts among the GPUs that ROCR leaves
        names = [name for name in os.environ[_ROCR].split(",") if name not in ("", "-1")]
        os.environ[_HIP] = ",".join(map(str, range(len(names))))
    if torch_build().hip and (visible := os.environ.get(_naming_variable())) is not None:
        _show(visible)


def keep_to_assigned_gpu() -> None:
    """Hides the other GPUs from a worker. Call it before torch starts its GPU.

    Where Ray has not detected an AMD GPU it narrows CUDA's variable, which HIP's overrules. All workers would then
    take the first GPU that HIP's names.
    """
    names = os.environ.get(_HIP, "").split(",")
    ray = sys.modules.get("ray")
    if len(names) > 1 and torch_build().hip and ray and ray.is_initialized() and (assigned := ray.get_gpu_ids()):
        # Ray gives a name where its own variable listed the GPUs, and otherwise a place among them.
        _show(assigned[0] if isinstance(assigned[0], str) else names[assigned[0]])


def _naming_variable() -> str:
    return _HIP if _HIP in os.environ and torch_build().hip else _CUDA


def _show(names: str) -> None:
    os.environ.update(dict.fromkeys((_CUDA, _HIP) if torch_build().hip else (_CUDA,), names))


def inspect_gpus() -> list[Gpu]:
    """Multiplies on each GPU that this process may use, and so starts CUDA in it."""
    import torch

    if are_hidden():
        return []
    with warnings.catch_warnings(action="ignore"):  # torch's advice would come on top of ours
        if count := torch.cuda.device_count():
            return [_try_gpu(index) for index in range(count)]
    if torch.version.hip or not shutil.which("nvidia-smi"):
        vendor = _vendor_with_a_driver()
        return [Gpu("GPU", fault=_explain(f"{vendor} GPU", "it finds no GPU"), is_found=False)] if vendor else []
    try:
        names = [name for name, _ in listed_by_driver()]
    except OSError as error:
        if not _has_nvidia_hardware():  # an image made for GPU nodes has nvidia-smi on machines without a GPU too
            return []
        fault = f"The NVIDIA driver does not work: {str(error).rstrip('.')}. Restart the machine, or install it again."
        return [Gpu("GPU", fault=fault, is_found=False)]
    return [Gpu(name, fault=_explain(name, "it finds no CUDA device"), is_found=False) for name in names]


def inspect_gpus_in_subprocess() -> list[Gpu]:
    """Inspects them in a process of its own, so that this one holds none of a GPU's memory."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-P", "-m", __name__]
    answer = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": path})
    if answer.returncode:
        cause = answer.stderr.strip().rpartition("\n")[2] or f"exit status {answer.returncode}"
        return [Gpu("GPU", fault=f"torch failed as it looked for GPUs ({cause}). Install it again: {_BUILDS}.")]
    return [Gpu(**gpu) for gpu in json.loads(answer.stdout.splitlines()[-1])]


def first_fault(index: int = 0) -> str | None:
    """Returns why this process can't compute on its first GPU, or that of this index, if it can't."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        gpus = [_try_gpu(index)] if torch.cuda.device_count() else inspect_gpus()
    return gpus[0].fault if gpus else f"torch {torch.__version__} finds no GPU on this machine."


def require_gpu(otherwise: str, index: int = 0) -> None:
    """`otherwise` tells the user how to do without."""
    if fault := first_fault(index):
        raise InputError(f"{fault} {otherwise}")


def _try_gpu(index: int) -> Gpu:
    import torch

    name, memory = "", 0
    try:
        properties = torch.cuda.get_device_properties(index)
        name, memory = properties.name, properties.total_memory
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        if not any(words in str(error) for words in _IN_USE):  # such a GPU is sound, and may be free in time
            name = name or " or ".join(dict(_listed())) or "GPU"
            return Gpu(name, memory, _explain(name, first_line(error).partition(". ")[0]))
    return Gpu(name, memory)


def _has_nvidia_hardware() -> bool:
    return any(file.read_text().strip() == _NVIDIA for file in _PCI_DEVICES.glob("*/vendor"))


def _vendor_with_a_driver() -> str | None:
    """Returns whose driver offers a GPU here, by its device files."""
    # Any laptop with AMD graphics has kfd, so it counts only beside some part of ROCm.
    if (_DEVICE_FILES / "kfd").exists() and (torch_build().hip or any(map(shutil.which, ("amd-smi", "rocm-smi")))):
        return "AMD"
    return "NVIDIA" if any(_DEVICE_FILES.glob("nvidia[0-9]*")) else None


def _listed() -> list[tuple[str, str]]:
    try:
        return [] if torch_build().hip else listed_by_driver()
    except OSError:
        return []


def _explain(name: str, cause: str) -> str:
    import torch

    driver = next((f", with driver {version}" for _, version in _listed()), "")
    opening = f"torch {torch.__version__} can't compute on the {name}{driver}: {cause.rstrip('.')}."
    if torch.version.hip and name != "NVIDIA GPU":
        return (
            f"{opening} This torch is built for ROCm (HIP {torch.version.hip}). Check that you may open /dev/kfd, "
            "which takes the group render. If this ROCm does not support the GPU, install a torch built for another: "
            f"{_BUILDS}."
        )
    if name == "AMD GPU":
        return f"{opening} This torch is built without ROCm. Install a build with it: {_BUILDS}."
    if torch.version.cuda is None:
        return f"{opening} This torch is built without CUDA. Install a build with it: {_BUILDS}."
    needs = []
    if oldest := _OLDEST_DRIVERS.get(torch.version.cuda.partition(".")[0]):
        needs.append(f"driver {oldest} or later")
    # torch.cuda.get_arch_list() is empty just when CUDA doesn't start.
    if kernels := [int(number) for number in re.findall(r"sm_(\d+)", torch.__config__.show())]:
        needs.append(f"a GPU of compute capability {min(kernels) / 10} to {max(kernels) / 10}")
    built = f"This torch is built for CUDA {torch.version.cuda}"
    needed = f", and needs {' and '.join(needs)}" if needs else ""
    return f"{opening} {built}{needed}. Update the driver, or install a torch built for another CUDA: {_BUILDS}."


if __name__ == "__main__":
    print(json.dumps([asdict(gpu) for gpu in inspect_gpus()]))
