"""Runs a command on the CUDA stand-in, with every Python process that it starts, Ray's workers included."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from tests.cuda_stand_in import GPU_VARIABLE, GPUS, LIBRARY_VARIABLE

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TORCH = Path(find_spec("torch").origin).parent


def obstacle() -> str | None:
    """Why the stand-in can't be used here, if it can't."""
    if sys.platform != "linux":
        return "it needs Linux"
    if any((TORCH / "lib" / name).exists() for name in ("libtorch_cuda.so", "libtorch_hip.so")):
        return "it needs a CPU build of torch"
    return None


def compiled_library() -> Path:
    """Compiles device.cpp, once for each version of it and of torch."""
    source = HERE / "device.cpp"
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    library = ROOT / "build" / "cuda_stand_in" / f"torch-{version('torch')}-{digest}.so"
    if library.exists():
        return library
    if not shutil.which("g++"):
        sys.exit("The CUDA stand-in needs g++, version 10 or later. Install it, as with `apt-get install g++`.")
    library.parent.mkdir(parents=True, exist_ok=True)
    unfinished = library.with_suffix(f".{os.getpid()}")
    compiling = ["g++", "-std=c++20", "-O1", "-shared", "-fPIC", f"-I{TORCH / 'include'}", source, "-o", unfinished]
    linking = [f"-L{TORCH / 'lib'}", f"-Wl,-rpath,{TORCH / 'lib'}", "-lc10", "-ltorch_cpu"]
    subprocess.run([*compiling, *linking], check=True)
    return unfinished.replace(library)


def put_first(variable: str, *folders: Path) -> None:
    earlier = [os.environ[variable]] if os.environ.get(variable) else []
    os.environ[variable] = os.pathsep.join([*map(str, folders), *earlier])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.cuda_stand_in", description=__doc__)
    parser.add_argument("--gpu", choices=GPUS, default="A100", help="a T4 has neither bf16 nor flash attention")
    parser.add_argument("--if-possible", action="store_true", help="where it can't be used, run the command without it")
    parser.add_argument("command", nargs=argparse.PARSER)
    arguments = parser.parse_args()

    put_first("PATH", Path(sys.executable).parent)  # so that `python` and `sentlab` are this environment's
    if reason := obstacle():
        print(f"The CUDA stand-in is not in use, as {reason}.", file=sys.stderr)
        if not arguments.if_possible:
            sys.exit(1)
    else:
        os.environ[LIBRARY_VARIABLE] = str(compiled_library())
        os.environ[GPU_VARIABLE] = arguments.gpu
        put_first("PATH", HERE / "bin")
        put_first("PYTHONPATH", HERE / "site", ROOT)
    os.execvp(arguments.command[0], arguments.command)


if __name__ == "__main__":
    main()
