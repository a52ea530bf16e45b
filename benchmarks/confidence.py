"""How far a pair model's estimated confidence is from the exact one, on documents just past the limit of exactness.

SENTLAB_DATA=… python -m benchmarks.confidence MODEL_FOLDER
"""

import sys
from statistics import median

import torch

import coherence
from benchmarks.data import public_file
from coherence.decoding import by_pairs, log_partitions
from coherence.pair_head import PairScores
from corpora import read_documents
from corpora.splits import sample

LENGTHS, DOCUMENTS = (13, 15, 17), 40


def factor_off(scores: PairScores) -> float:
    ((best,),) = by_pairs([scores], 1)
    exact = (scores.of(torch.tensor([[best.order]])) - log_partitions(scores)[0, -1]).exp().item()
    return max(best.confidence / exact, exact / best.confidence)


def main(folder: str) -> None:
    model, abstracts = coherence.load(folder), read_documents(public_file("nsf")).items
    print("| Sentences | Median factor | Largest |\n|--:|--:|--:|")
    for length in LENGTHS:
        chosen = sample([abstract for abstract in abstracts if len(abstract.sentences) == length], DOCUMENTS)
        scored = model.scored(model.show([abstract.sentences for abstract in chosen]).tokens)
        factors = [factor_off(pairs) for _, pairs in scored]
        print(f"| {length} | {median(factors):.2f} | {max(factors):.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
