"""Stores a tiny experiment of each task, for every later version to open: python -m tests.stored.make NAME SYSTEM…

Make a new one whenever a stored format changes, and never change an old one. --no-ordering leaves that task out,
and naming no system the other. --own-code gives ordering a variant with a user's head, a metric and a further test set.
--ensemble gives it pretraining, two seeds and their ensemble, and a rival method.
--by-sentence gives it sentence positions and a frozen layer.
--checked gives both tasks enough validation data for the check of int8.
--joined gives paraphrase a stack that keeps a fine-tuned score, a variant with a user's feature, and their exports.
--plugin adds an experiment of a plug-in task.
"""

import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from paraphrase.saved import read_manifest
from tests.jobs.lab import ORDERING, Lab, write_lines, write_ordering
from tests.jobs.tasks.plugin.plugins import write_toy
from tests.tiny_encoders import learnable_documents, tiny_encoder
from tests.tiny_paraphrase import build_models, build_nli, by_one_word, make_pairs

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

PAIR_IDEAS = """def article(pairs):
    return [float(pair.text1.startswith("la ")) for pair in pairs]
"""


def run_paraphrase(lab, systems, checked):
    folder = lab.folder
    build_models(folder / "models")
    build_nli(folder / "models" / "nli")
    noisy = [replace(pair, label=1 - pair.label) if row % 8 == 0 else pair for row, pair in enumerate(make_pairs(120))]
    write_lines(folder / "pairs.jsonl", noisy)
    write_lines(folder / "new-pairs.jsonl", make_pairs(30, seed=1))
    roles = {"translator": "marian", "source_encoder": "source", "english_encoder": "english", "cross_encoder": "cross"}
    roles["nli"] = roles["second_nli"] = "nli"
    pairs = {
        "task": "paraphrase",
        "name": "pairs",
        "models": systems,
        "pretrained": {role: f"models/{name}" for role, name in roles.items()},
        "datasets": {"made-up": {"train": "pairs.jsonl", "test": "new-pairs.jsonl"}},
        "evaluate": {"folds": 2, "curve_step": 50},
        "cascade": {"mistakes": 1},
    } | ({"fine_tuning": {"encoder": "models/source"}} if "fine-tuned" in systems else {})
    if checked:
        write_lines(folder / "dev-pairs.jsonl", make_pairs(210, seed=2))
        pairs["datasets"]["made-up"]["dev"] = "dev-pairs.jsonl"
    (folder / "paraphrase.yaml").write_text(yaml.safe_dump(pairs))
    lab.sentlab("run", "paraphrase.yaml")


def run_joined(lab):
    build_models(lab.folder / "models")
    for unused in ("marian", "english", "cross"):
        shutil.rmtree(lab.folder / "models" / unused)
    (lab.folder / "pair_ideas.py").write_text(PAIR_IDEAS)
    write_lines(lab.folder / "pairs.jsonl", by_one_word())
    write_lines(lab.folder / "new-pairs.jsonl", by_one_word(30, seed=1))
    tuning = {"encoder": "models/source", "batch_size": 8, "learning_rate": 0.01, "stack_below": 1}
    spec = {
        "task": "paraphrase",
        "name": "pairs",
        "pretrained": {"source_encoder": "models/source"},
        "veto": False,
        "variants": {"joined": {"fine_tuning": tuning}, "own": {"features": ["pair_ideas:article"]}},
        "datasets": {"made-up": {"train": "pairs.jsonl", "test": "new-pairs.jsonl"}},
        "evaluate": {"folds": 3, "curve_step": None},
    }
    (lab.folder / "paraphrase.yaml").write_text(yaml.safe_dump(spec))
    lab.sentlab("run", "paraphrase.yaml")
    for trial in lab.results("pairs")["trials"]:
        read_manifest(Path(trial["model_path"])).export(lab.folder / f"exported-{trial['variant']}")


def run_ordering(lab, own_code, ensemble, checked, by_sentence):
    tiny_encoder(lab.folder / "encoder")
    write_ordering(lab.folder)
    plain = {"network": {"hidden_size": 32}, "train": {"max_epochs": 4, "learning_rate": 3e-3}}
    spec = ORDERING | plain | {"recipe": "best", "seeds": [0]}
    if by_sentence:
        spec["network"]["positions"] = "sentence"
        spec["train"] |= {"frozen_layers": 0.5, "head_rate": 1}
    if checked:
        write_lines(lab.folder / "dev.jsonl", learnable_documents(100, 1))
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
            run_paraphrase(lab, systems, "--checked" in sys.argv)
        if "--joined" in sys.argv:
            run_joined(lab)
        if "--plugin" in sys.argv:
            lab.sentlab("run", write_toy(lab.folder / "project"))
        if "--no-ordering" not in sys.argv:
            flags = ("--own-code", "--ensemble", "--checked", "--by-sentence")
            run_ordering(lab, *(flag in sys.argv for flag in flags))
        keep(lab, Path(__file__).parent / name)
