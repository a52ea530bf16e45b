"""Time and memory of `sentlab mine` as a made-up list grows tenfold, with a stack on a tiny encoder.

With --search, the time of the search for candidates alone, exact and approximate, and the latter's recall. The vectors
are random and as wide as the tiny encoder's, or with --texts the embeddings of real sentences.

Run it on an idle machine: python -m benchmarks.mining [COUNT…] [--clusters | --search [--texts FILE]]
"""

import argparse
import hashlib
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.preprocessing import normalize

from benchmarks.growth import sentence
from benchmarks.timing import timed_command
from corpora.documents import read_sentences
from corpora.options import Options
from corpora.pretrained import resolve
from jobs.terminal import Display
from paraphrase.features.extraction import InProcess
from paraphrase.features.extractor import resolve_extractor
from paraphrase.features.steps import Step
from paraphrase.mining import NEIGHBOURS, approximately, exactly
from paraphrase.settings import SMALL_ENCODER, EvaluationSettings, PretrainedNames, TranslationSettings
from paraphrase.systems import SYSTEMS, TrialConfig
from paraphrase.trial import Dataset, run_trial
from tests.tiny_paraphrase import build_encoder, make_pairs

TINY_WIDTH = 16
SAMPLE = 2048  # queries that are searched exactly; the time of all follows in proportion


def save_tiny_stack(folder: Path) -> None:
    names = PretrainedNames(source_encoder=str(build_encoder(folder / "encoder")))
    extractor = resolve_extractor(SYSTEMS["stack"].features, names, TranslationSettings())
    config = TrialConfig(SYSTEMS["stack"], extractor, 0, EvaluationSettings(folds=2, curve_step=None), exact=True)
    run_trial(config, Dataset(make_pairs(120)), InProcess()).model.save(folder / "model")


def embeddings(file: Path, count: int) -> np.ndarray:
    """Of the file's first distinct sentences, by the small encoder in int8. They stay in the temporary folder."""
    texts = list(dict.fromkeys(one.sentences for one in read_sentences(file, Options()).items))[:count]
    if len(texts) < count:
        raise SystemExit(f"{file} has only {len(texts):,} distinct sentences.")
    step = Step("source_encoder", resolve(SMALL_ENCODER), precision="int8")
    digest = hashlib.sha256(repr((step.key, texts)).encode()).hexdigest()[:16]
    kept = Path(tempfile.gettempdir(), f"sentlab-mining-{digest}.npy")
    if not kept.exists():
        with Display() as display:
            outputs = InProcess(on_progress=display.count)(step, texts)
        np.save(kept, np.stack([outputs[text].value for text in texts]))
    return np.load(kept)


def time_search(vectors: np.ndarray, counts: list[int]) -> None:
    def timed(search: Callable[..., np.ndarray], queries: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, ...]:
        started = np.array([time.perf_counter(), time.process_time()])
        found = search(queries, among, NEIGHBOURS + 1, lambda *_: None)  # the nearest is the query itself
        return found, np.array([time.perf_counter(), time.process_time()]) - started

    for search in (exactly, approximately):  # loads their libraries
        timed(search, vectors[:10], vectors[:10])
    print("| Sentences | Exact: seconds | CPU seconds | Index: seconds | CPU seconds | Recall |\n" + "|--:" * 6 + "|")
    for count in counts:
        sample = np.random.default_rng(0).permutation(count)[:SAMPLE]
        true, exact = timed(exactly, vectors[sample], vectors[:count])
        found, approximate = timed(approximately, vectors[:count], vectors[:count])
        recall = (true[:, 1:, None] == found[sample, None, :]).any(axis=2).mean()
        times = " | ".join(f"{seconds:,.1f}" for seconds in (*exact * count / len(sample), *approximate))
        print(f"| {count:,} | {times} | {recall:.3f} |", flush=True)


def time_command(counts: list[int], flags: list[str]) -> None:
    print("| Sentences | Seconds | Driver's peak MB | A worker's peak MB |\n" + "|--:" * 4 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_tiny_stack(folder)
        for count in counts:
            chance = random.Random(count)
            (folder / "list").write_text("".join(sentence(chance) + "\n" for _ in range(count)))
            files = (str(folder / "model"), str(folder / "list"))
            cost = timed_command("mine", *files, "--storage", f"{folder}/{count}", *flags)
            print(f"| {count:,} | {cost.seconds:,.0f} | {cost.driver:,.0f} | {cost.worker:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[10_000, 100_000])
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--clusters", action="store_true", help="time clusters in the place of pairs")
    what.add_argument("--search", action="store_true", help="time the search for candidates alone")
    parser.add_argument("--texts", type=Path, help="a file of real sentences, for --search")
    arguments = parser.parse_args()
    counts, most = arguments.counts, max(arguments.counts)
    if arguments.texts and not arguments.search:
        parser.error("--texts goes with --search")
    if not arguments.search:
        time_command(counts, ["--clusters"] if arguments.clusters else [])
    elif arguments.texts:
        time_search(normalize(embeddings(arguments.texts, most)), counts)
    else:
        time_search(normalize(np.random.default_rng(0).standard_normal((most, TINY_WIDTH), np.float32)), counts)


if __name__ == "__main__":
    main()
