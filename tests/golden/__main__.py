"""Runs three tiny experiments, and compares all that a user sees of them with the files in expected/.

Exact figures hold only on one kind of CPU, so pytest leaves this out. On another kind, --record before a change.
"""

import argparse
import difflib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import tests.conftest  # noqa: F401 (its variables keep the libraries off the network, and on one thread)
from tests.golden.contents import contents
from tests.golden.runs import run, warm_ray

NAMES = ("grid", "search", "paraphrase")
EXPECTED = Path(__file__).parent / "expected"


def record(name, found):
    shutil.rmtree(EXPECTED / name, ignore_errors=True)
    (EXPECTED / name).mkdir(parents=True)
    for file, text in found.items():
        (EXPECTED / name / file).write_text(text, encoding="utf-8")


def differences(name, found):
    expected = {file.name: file.read_text(encoding="utf-8") for file in (EXPECTED / name).glob("*.txt")}
    for file in sorted({*expected, *found}):
        before, now = (texts.get(file, "").splitlines(keepends=True) for texts in (expected, found))
        yield from difflib.unified_diff(before, now, f"expected/{name}/{file}", f"found/{name}/{file}", n=2)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.golden", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--record", action="store_true", help="replace the expected files")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"there is no experiment {unknown[0]}. Choose from {', '.join(NAMES)}.")
    differs = False
    with tempfile.TemporaryDirectory(prefix="golden-") as folder:
        scratch = Path(folder).resolve()
        os.environ["HF_ASSETS_CACHE"] = str(scratch / "assets")  # keeps converted models out of the user's cache
        with warm_ray(scratch) as environment:
            for name in dict.fromkeys(arguments.names or NAMES):
                start = time.monotonic()
                lab, status = run(name, scratch, environment)
                found = contents(lab, name, status)
                if arguments.record:
                    record(name, found)
                lines = list(differences(name, found))
                sys.stdout.writelines(lines)
                differs |= bool(lines)
                verdict = "recorded" if arguments.record else "DIFFERS" if lines else "matches"
                print(f"{name}: {verdict} ({time.monotonic() - start:.0f} s)", flush=True)
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
