"""NIPS and an encoder of RoBERTa-base's shape with random weights, for benchmarks that must run offline."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.data import data_path
from corpora import read_documents

_SPLITS = {"train": ("train", 2427), "dev": ("val", 408), "test": ("test", 377)}  # NIPS's file and documents
_VOCABULARY = 50265
_SPECIAL = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")


@dataclass(frozen=True)
class Workload:
    folder: Path  # holds encoder/, and train.jsonl, dev.jsonl and test.jsonl
    device: str
    description: str

    def documents(self, split: str) -> list[list[str]]:
        return read_sentences(self.folder / f"{split}.jsonl")


def read_sentences(file: Path) -> list[list[str]]:
    """Of each document that has something to order."""
    return [list(document.sentences) for document in read_documents(file).items if len(document.sentences) > 1]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--tokenizer", help="a hub id or folder; by default one is learned from the documents")
    parser.add_argument("--width", type=int, default=768, help="of the encoder; 64 shows quickly that all runs")
    parser.add_argument("--documents", type=int, help="at most this many in each split")


def write_workload(folder: Path, arguments: argparse.Namespace) -> Workload:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    nips = data_path("nips")
    splits = {}
    for seed, (split, (name, count)) in enumerate(_SPLITS.items()):
        splits[split] = read_sentences(nips / f"{name}.lower") if nips.is_dir() else _made_up(count, seed)
        lines = (json.dumps({"sentences": sentences}) + "\n" for sentences in splits[split][: arguments.documents])
        (folder / f"{split}.jsonl").write_text("".join(lines))

    _tokenizer(arguments.tokenizer, splits["train"]).save_pretrained(folder / "encoder")
    width = arguments.width
    config = transformers.RobertaConfig(
        vocab_size=_VOCABULARY,
        hidden_size=width,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
        max_position_embeddings=514,
        type_vocab_size=1,
    )
    torch.default_generator.manual_seed(0)
    transformers.RobertaModel(config, add_pooling_layer=False).save_pretrained(folder / "encoder")

    where = torch.cuda.get_device_name() if arguments.device == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    data = "NIPS" if nips.is_dir() else "made-up documents of NIPS's sizes, as SENTLAB_DATA has no nips/"
    tokenizer = f"the tokenizer of {arguments.tokenizer}" if arguments.tokenizer else "a tokenizer learned from them"
    described = f"{where}, torch {torch.__version__}; {data}; {tokenizer}; 12 layers of width {width}, random weights"
    return Workload(folder, arguments.device, described)


def _made_up(count: int, seed: int) -> list[list[str]]:
    rng = np.random.default_rng(seed)

    def sentence() -> str:
        ranks = rng.zipf(1.2, 3 + int(rng.gamma(5, 5.5))) % 12000
        return " ".join("".join(chr(ord("a") + int(digit)) for digit in str(rank)) for rank in ranks)

    return [[sentence() for _ in range(min(15, 2 + rng.poisson(4.1)))] for _ in range(count)]


def _tokenizer(name: str | None, documents: list[list[str]]) -> Any:
    if name:
        return transformers.AutoTokenizer.from_pretrained(name)
    empty = transformers.RobertaTokenizer(vocab={token: index for index, token in enumerate(_SPECIAL)}, merges=[])
    return empty.train_new_from_iterator(documents, _VOCABULARY, show_progress=False)
