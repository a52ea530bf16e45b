"""Stores a tiny experiment of each task, for every later version to open: python -m tests.stored.make NAME SYSTEM…

Make a new one whenever a stored format changes, and never change an old one. --no-ordering leaves that task out,
and naming no system the other. --own-code gives ordering a variant with a user's head, a metric and a further test set.
--ensemble gives it pretraining, two seeds and their ensemble, and a rival method.
"""

import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from tests.jobs.lab import ORDERING, Lab, write_lines, write_ordering
from tests.tiny_encoders import tiny_encoder
from tests.tiny_paraphrase import build_models, make_pairs

IDEAS = """from torch import nn


class Linear(nn.Module):
    def __init__(self, width, hidden_size):
        super().__init__()
        self.score = nn.Linear(width, 1)

    def forward(self, vectors, mask):
        return self.score(vectors).squeeze(2)


def count(predictions, gold):
    return len(gold)
"""


def run_paraphrase(lab, systems):
    folder = lab.folder
    build_models(folder / "models")
    noisy = [replace(pair, label=1 - pair.label) if row % 8 == 0 else pair for row, pair in enumerate(make_pairs(120))]
    write_lines(folder / "pairs.jsonl", noisy)
    write_lines(folder / "new-pairs.jsonl", make_pairs(30, seed=1))
    roles = {"translator": "marian", "source_encoder": "source", "english_encoder": "english", "cross_encoder": "cross"}
    pairs = {
        "task": "paraphrase",
        "name": "pairs",
        "models": systems,
        "pretrained": {role: f"models/{name}" for role, name in roles.items()},
        "datasets": {"made-up": {"train": "pairs.jsonl", "test": "new-pairs.jsonl"}},
        "evaluate": {"folds": 2, "curve_step": 50},
        "cascade": {"mistakes": 1},
    } | ({"fine_tuning": {"encoder": "models/source"}} if "fine-tuned" in systems else {})
    (folder / "paraphrase.yaml").write_text(yaml.safe_dump(pairs))
    lab.sentlab("run", "paraphrase.yaml")


def run_ordering(lab, own_code, ensemble):
    tiny_encoder(lab.folder / "encoder")
    write_ordering(lab.folder)
    spec = ORDERING | {"recipe": "best", "seeds": [0]}
    if own_code:
        (lab.folder / "ideas.py").write_text(IDEAS)
        spec["datasets"] = {"day": spec["datasets"]["day"] | {"tests": {"again": "dev.jsonl"}}}
        spec |= {"variants": {"linear": {"network": {"head": "ideas:Linear"}}}, "evaluate": {"metrics": "ideas:count"}}
    if ensemble:
        spec["datasets"] = {"day": spec["datasets"]["day"] | {"pretrain": "train.jsonl"}}
        rival = {"method": "berson", "train": {"max_epochs": 1, "pretrain_epochs": 0}}
        spec["variants"] = {"ours": {"seeds": [0, 1], "ensemble": True}, "rival": rival}
    (lab.folder / "ordering.yaml").write_text(yaml.safe_dump(spec))
    lab.sentlab("run", "ordering.yaml")


def keep(lab, target):
    """Less what `sentlab report` rebuilds, and with nothing of this machine."""
    rebuilt = shutil.ignore_patterns("mlflow*", "report.html", "tables", "figures", ".gitignore")
    shutil.copytree(lab.folder, target, ignore=rebuilt)
    (target / "runs").rename(target / "storage")
    for file in (target / "storage").rglob("*.json"):
        text = file.read_text().replace(str(lab.folder), "{LAB}")
        file.write_text(re.sub(r'"(host|node|platform)": "[^"]*"', r'"\1": ""', text))
    for file in target.glob("storage/features/*/*.parquet"):
        table = pq.read_table(file)
        pq.write_table(table.replace_schema_metadata(table.schema.metadata | {b"model": b""}), file)


if __name__ == "__main__":
    name, *systems = (argument for argument in sys.argv[1:] if not argument.startswith("--"))
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch, "lab"))
        if systems:
            run_paraphrase(lab, systems)
        if "--no-ordering" not in sys.argv:
            run_ordering(lab, "--own-code" in sys.argv, "--ensemble" in sys.argv)
        keep(lab, Path(__file__).parent / name)
