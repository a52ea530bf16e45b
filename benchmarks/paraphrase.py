"""PAR-MEX with the stand-in models, from an empty cache: the cascade and all features, beside two plain scripts.

Ours are whole `sentlab run` commands, with Ray's start, the conversion, the trials and the report. The run over all
features goes on from the cascade's cache and is charged for both. The scripts' translation is sampled before and after.
It takes about 40 minutes on an idle machine: SENTLAB_DATA=… python -m benchmarks.paraphrase [--keep FOLDER]
"""

import argparse
import json
import os
import random
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from benchmarks.data import public_file
from benchmarks.paraphrase_baselines import encoding_seconds, translation_seconds
from benchmarks.timing import timed_run
from corpora import read_pairs
from jobs.registry import load_spec
from jobs.spec.loading import BUNDLED
from jobs.spec.paths import find_files
from jobs.store.location import Location
from jobs.tasks.paraphrase.cache import StepCache
from paraphrase.features.extractor import resolve_extractor
from paraphrase.systems import SCORES

SPEC = "parmex-cascade"
INT8 = "int8=[translator, source_encoder, cross_encoder]"  # CTranslate2 lacks the English encoder's architecture


def run(folder: Path, *overrides: str) -> float:
    """Prints the figures, and returns the seconds."""
    settings = (f"storage={folder / 'runs'}", "resources={cpu: 1, gpu: 0}", *overrides)
    cost = timed_run(SPEC, *settings, environment={"HF_ASSETS_CACHE": str(folder / "conversions")})
    print(f"{' '.join([SPEC, *overrides])}: {cost.seconds:.0f} s")
    for trial in json.loads((folder / "runs" / "experiments" / SPEC / "results.json").read_text())["trials"]:
        f1 = f"F1 {trial['cv']['f1']:.4f}, grouped {trial['cv_grouped']['f1']:.4f}"
        print(f"  {trial['model']}: {f1}, band {trial['band']}", flush=True)
    return cost.seconds


def measure(folder: Path) -> None:
    spec = load_spec(BUNDLED / f"{SPEC}.yaml")
    files = [find_files(split[0], BUNDLED)[0] for split in (spec.datasets["parmex"].train, spec.datasets["parmex"].dev)]
    rows = [(pair.text1, pair.text2) for file in files for pair in read_pairs(file).items]
    source, translator, encoder, scorer = resolve_extractor(SCORES, spec.pretrained, spec.translation).steps
    every = [text for column in zip(*rows, strict=True) for text in column]
    scripts = {"every row": every, "duplicates removed": list(dict.fromkeys(every))}
    sample = partial(translation_seconds, translator, batches=3, chance=random.Random(0))

    before = {name: sample(texts) for name, texts in scripts.items()}
    ours = {"cascade": run(folder / "fp32")}
    ours["all features"] = ours["cascade"] + run(folder / "fp32", "models=[cascade, cascade-all, ensemble-logreg]")

    cached = StepCache(Location(str(folder / "fp32" / "runs")), translator).read([(text,) for text in every])
    english = {text: output.value for (text,), output in cached.items()}
    translated = [(english[first], english[second]) for first, second in rows]
    scoring = encoding_seconds(scorer, translated)
    plain = {}
    for (name, texts), scored in zip(scripts.items(), (translated, set(translated)), strict=True):
        stages = {
            "translation, before and after": (before[name], sample(texts)),
            "source embeddings": (encoding_seconds(source, texts),),
            "English embeddings": (encoding_seconds(encoder, [english[text] for text in texts]),),
            "cross-encoder": (scoring * len(scored) / len(rows),),
        }
        plain[name] = sum(map(fmean, stages.values()))
        print(
            f"script, {name}: {plain[name]:.0f} s",
            {key: list(map(round, own)) for key, own in stages.items()},
            flush=True,
        )
    ours["cascade in int8"] = run(folder / "int8", INT8)

    print(f"\n| Run | Minutes | {' | '.join(f'× script, {name}' for name in plain)} |\n" + "|---" * 4 + "|")
    for name, own in (plain | ours).items():
        print(f"| {name} | {own / 60:.1f} | {' | '.join(f'{other / own:.1f}' for other in plain.values())} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder, in which the storages stay")
    keep = parser.parse_args().keep
    if keep and keep.exists():
        parser.error(f"{keep} exists, and the caches must start empty")
    public_file("parmex")
    torch.set_num_threads(os.cpu_count() or 1)  # as many cores as our actors take
    with tempfile.TemporaryDirectory() as scratch:
        measure((keep or Path(scratch)).resolve())


if __name__ == "__main__":
    main()
