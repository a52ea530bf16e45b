"""What a small comparison costs as a whole command: `es-cosine` with three encoders, on 60 of the bundled pairs.

It takes turns with a release, and with a plain script that encodes the pairs and cross-validates their cosine.
Run it on an idle machine: python -m benchmarks.three_encoders [--against REVISION] [--turns N]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.against_release import importing, unpack_release
from benchmarks.timing import seconds, timed_run
from jobs.spec.loading import BUNDLED

ENCODERS = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
)
_SCRIPT = """
import csv, sys
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

firsts, seconds, labels = zip(*(row[-3:] for row in list(csv.reader(open(sys.argv[1], encoding="utf-8")))[1:]))
for name in sys.argv[2:]:
    model = SentenceTransformer(name, device="cpu")
    cosines = model.similarity_pairwise(model.encode(firsts), model.encode(seconds))
    print(cross_val_score(LogisticRegression(), cosines[:, None], labels, cv=10, scoring="f1_macro").mean())
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="88cbda6", metavar="REVISION")
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    times = defaultdict(list)
    # Ray puts the current folder on its workers' path, where a checkout would hide the release.
    with tempfile.TemporaryDirectory() as name, chdir(name):
        folder = Path(name)
        pairs, spec = folder / "pairs.csv", folder / "three.yaml"
        pairs.write_bytes(b"".join((BUNDLED / "pares.csv").read_bytes().splitlines(keepends=True)[:61]))
        variants = {own.partition("/")[2]: {"pretrained.source_encoder": own} for own in ENCODERS}
        datasets = {"pairs": {"train": str(pairs)}}
        spec.write_text(
            json.dumps({"task": "paraphrase", "models": "es-cosine", "datasets": datasets, "variants": variants})
        )
        trees = {"now": Path(__file__).parent.parent, given.against: unpack_release(folder / "release", given.against)}
        script = partial(
            subprocess.run, [sys.executable, "-c", _SCRIPT, pairs, *ENCODERS], check=True, capture_output=True
        )
        for turn in range(1 + given.turns):
            times["plain script"].append(seconds(script))
            for title, tree in trees.items():
                storage = f"storage={folder / f'{title}-{turn}'}"
                times[title].append(timed_run(spec, storage, environment=importing(tree)).seconds)
    print("| Code | Median seconds | Range |\n|---|---|---|")
    for title, (_, *found) in times.items():  # the first turn downloads the models, and compiles the modules
        print(f"| {title} | {median(found):.1f} | {min(found):.1f} to {max(found):.1f} |")


if __name__ == "__main__":
    main()
