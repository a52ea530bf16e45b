"""Whether torch can compute on this machine's cards, and if it can't, what to do about it.

Counting cards is not enough: torch counts those too whose driver is too old for it, or that it has no kernels for.
"""

import json
import os
import re
import subprocess
import sys
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path

from corpora.errors import InputError, first_line

WITHOUT_GPU = "To run on CPUs, set resources.gpu=0."
WITHOUT_CUDA = "To run on the CPU, leave out --device."

_OLDEST_DRIVERS = {"11": 450, "12": 525, "13": 580}  # by CUDA's major version
_BUILDS = "https://pytorch.org/get-started/locally/ gives the command"
_IN_USE = ("out of memory", "busy or unavailable")
_SMI_SECONDS = 60
_PCI_DEVICES, _NVIDIA = Path("/sys/bus/pci/devices"), "0x10de"


@dataclass(frozen=True)
class Card:
    name: str
    memory: int = 0  # bytes
    fault: str | None = None  # a whole message
    is_found: bool = True  # by torch. A build without CUDA finds none, and nor does any behind a broken driver


def listed_by_driver() -> list[tuple[str, str]]:
    """Each card's name and its driver's version. Raises OSError if nvidia-smi is missing or fails."""
    rows = (line.rpartition(", ") for line in _ask_driver("name,driver_version").splitlines())
    return [(name, driver) for name, _, driver in rows if name]


def are_exclusive() -> bool:
    """Whether a card here takes only one process at a time, as on many Slurm clusters."""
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


def are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def inspect_cards() -> list[Card]:
    """Multiplies on each card that this process may use, and so starts CUDA in it."""
    import torch

    if are_hidden():
        return []
    with warnings.catch_warnings(action="ignore"):  # torch's advice would come on top of ours
        if count := torch.cuda.device_count():
            return [_try_card(index) for index in range(count)]
    try:
        names = [name for name, _ in listed_by_driver()]
    except OSError as error:
        # An image made for GPU nodes has nvidia-smi on machines without a card too.
        if isinstance(error, FileNotFoundError) or not _has_nvidia_hardware():
            return []
        fault = f"The NVIDIA driver does not work: {str(error).rstrip('.')}. Restart the machine, or install it again."
        return [Card("GPU", fault=fault, is_found=False)]
    return [Card(name, fault=_explain(name, "it finds no CUDA device"), is_found=False) for name in names]


def inspect_cards_apart() -> list[Card]:
    """In a process of its own, so that this one holds none of a card's memory."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-P", "-m", __name__]
    answer = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": path})
    if answer.returncode:
        cause = answer.stderr.strip().rpartition("\n")[2] or f"exit status {answer.returncode}"
        return [Card("GPU", fault=f"torch failed as it started CUDA ({cause}). Install it again: {_BUILDS}.")]
    return [Card(**card) for card in json.loads(answer.stdout.splitlines()[-1])]


def first_fault() -> str | None:
    """Why this process can't compute on its first card, if it can't."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        cards = [_try_card(0)] if torch.cuda.device_count() else inspect_cards()
    return cards[0].fault if cards else f"torch {torch.__version__} finds no CUDA device on this machine."


def require_card(otherwise: str) -> None:
    """`otherwise` tells the user how to do without."""
    if fault := first_fault():
        raise InputError(f"{fault} {otherwise}")


def _try_card(index: int) -> Card:
    import torch

    name, memory = "", 0
    try:
        properties = torch.cuda.get_device_properties(index)
        name, memory = properties.name, properties.total_memory
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        if not any(words in str(error) for words in _IN_USE):  # such a card is sound, and may be free in time
            name = name or " or ".join(dict(_listed())) or "GPU"
            return Card(name, memory, _explain(name, first_line(error).partition(". ")[0]))
    return Card(name, memory)


def _has_nvidia_hardware() -> bool:
    return any(file.read_text().strip() == _NVIDIA for file in _PCI_DEVICES.glob("*/vendor"))


def _listed() -> list[tuple[str, str]]:
    try:
        return listed_by_driver()
    except OSError:
        return []


def _explain(name: str, cause: str) -> str:
    import torch

    driver = next((f", with driver {version}" for _, version in _listed()), "")
    opening = f"torch {torch.__version__} can't compute on the {name}{driver}: {cause.rstrip('.')}."
    if torch.version.cuda is None:
        return f"{opening} This torch is built without CUDA. Install a build with it: {_BUILDS}."
    needs = []
    if oldest := _OLDEST_DRIVERS.get(torch.version.cuda.partition(".")[0]):
        needs.append(f"driver {oldest} or later")
    # torch.cuda.get_arch_list() is empty just when CUDA doesn't start.
    if kernels := [int(number) for number in re.findall(r"sm_(\d+)", torch.__config__.show())]:
        needs.append(f"a card of compute capability {min(kernels) / 10} to {max(kernels) / 10}")
    built = f"This torch is built for CUDA {torch.version.cuda}"
    needed = f", and needs {' and '.join(needs)}" if needs else ""
    return f"{opening} {built}{needed}. Update the driver, or install a torch built for another CUDA: {_BUILDS}."


if __name__ == "__main__":
    print(json.dumps([asdict(card) for card in inspect_cards()]))
