"""Which code is running, and on what."""

import hashlib
import platform
import re
import subprocess
import tomllib
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parent.parent
_SOURCES = (
    "sentlab.py",
    "sentlab_command.py",
    "corpora/**/*.py",
    "encoder_kit/**/*.py",
    "coherence/**/*.py",
    "paraphrase/**/*.py",
    "jobs/**/*.py",
)


def code_version() -> dict[str, Any]:
    """Returns the release and the commit where they are known, and a hash of the source, which an upload has too."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in _ROOT.glob(pattern)):
        digest.update(path.read_bytes())
    return {"sentlab": release(), "commit": _commit(), "source": digest.hexdigest()[:16]}


def release() -> str | None:
    """Returns the version. A checkout's or an upload's pyproject.toml comes first, as another may be installed."""
    file = _ROOT / "pyproject.toml"
    project = tomllib.loads(file.read_text(encoding="utf-8")).get("project", {}) if file.is_file() else {}
    if project.get("name") == "sentlab":
        return str(project["version"])
    try:
        return version("sentlab")
    except PackageNotFoundError:
        return None


def hardware(device: str) -> str:
    """Returns the name of the GPU or the processor."""
    if device == "cuda":
        import torch

        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")  # on Linux, `platform` knows only the architecture
    named = re.search(r"^model name\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _commit() -> str | None:
    if not (_ROOT / ".git").exists():
        return None
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=_ROOT, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
