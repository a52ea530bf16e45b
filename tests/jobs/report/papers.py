"""Made-up experiments that use all of a spec: variants, a reference, an extra test set, sources and a metric."""

import csv
import io
import random
from dataclasses import asdict, replace
from statistics import fmean

from coherence import metrics
from coherence.settings import ENCODERS
from corpora import Document, Pair
from corpora.splits import fingerprint
from jobs.store.experiment import Experiment, evaluation_id
from jobs.store.job_files import CustomMetric, JobFiles, write_custom_metrics
from jobs.store.tables import Splits, share_splits, write_predictions
from jobs.store.trials import ANSWERS, Trial
from jobs.tasks.ordering.task import TASK as ORDERING
from jobs.tasks.paraphrase.task import TASK as PARAPHRASE
from paraphrase.metrics import measure
from tests.jobs.made_up import finish

FAR = "far <b>$_&"  # the extra test set
NOISE = {"ours": 0.5, "close": 0.51, "weak": 1.5, "untrained": 50}


def rows(files, name):
    return list(csv.DictReader(io.StringIO(files[f"tables/{name}.csv"].decode())))


def as_answers(record, name="llm"):
    """Returns a trial's test predictions as if they were made elsewhere."""
    settings = {key: value for key, value in record.trial.settings.items() if key == "evaluate"}
    trial = Trial(name, name, record.trial.dataset, None, {ANSWERS: {"missing": 0, "invalid": 0}, **settings}, 0, 0)
    result = replace(record.result, metrics={"dev": None, "test": record.metrics["test"], "notes": []})
    return replace(record, trial=trial, result=result, model_path=None, tests={})


def _splits(storage, items, sources):
    splits = Splits(items, {split: fingerprint(own) for split, own in items.items()}, (), sources)
    share_splits(splits, storage)
    return splits.record


def _store(files, figures, answers):
    """`answers` has each split's metrics, its predictions, and the user's metric item by item."""
    with (files.folder / "outputs").filling() as folder:
        for split, (_, predictions, _) in answers.items():
            write_predictions(folder, split, predictions)
    own = {split: {"my_metric": CustomMetric(fmean(values))} for split, (_, _, values) in answers.items()}
    write_custom_metrics(files.folder / "outputs", "digest", own)
    finish(files, {**figures, **{split: found[0] for split, found in answers.items()}, "notes": []})


def _experiment(storage, name, task, data, far, trials, reference, outcome):
    tests = _splits(storage, {FAR: far}, {})
    for trial in trials:
        files, (figures, answers, further) = JobFiles(storage, trial.id), outcome(trial)
        _store(files, figures, answers)
        evaluation = evaluation_id(trial, files.result(), tests.fingerprints[FAR])
        _store(JobFiles(storage, evaluation), {}, {"test": further})
    spec = {"task": task.name, "models": [], "keep_models": "best", "reference": reference}
    more = {"tests": {"near": tests}, "metrics_digest": "digest"}
    experiment = Experiment(storage, name, spec, {"near": data}, trials, task.primary_metric, **more)
    return experiment, experiment.records()


def ordering_paper(storage, name="paper", models=("bert",), variants=NOISE, seeds=3, reference="ours", far_size=40):
    def documents(kind, count):
        return tuple(Document(f"{kind}{i}", tuple(f"{kind} {i} {j}" for j in range(3 + i % 4))) for i in range(count))

    def answer(trial, items, harder=1):
        rng, predictions = random.Random(trial.id + items[0].id), []
        for item in items:
            size = len(item.sentences)
            order = sorted(range(size), key=lambda gold: rng.gauss(gold, harder * variants[trial.variant]))
            judged = {"acc": metrics.accuracy(order), "tau": metrics.kendall_tau(order)}
            shown = [0, *range(size - 1, 0, -1)]
            predictions.append({"shown": shown, "order": order, **judged, "exact": metrics.is_exact(order)})
        summary = {**metrics.summarize([own["order"] for own in predictions]), "long_documents": 0}
        return summary, predictions, [float(own["order"][0] == 0) for own in predictions]

    def outcome(trial):
        answers = {split: answer(trial, items[split]) for split in ("dev", "test")}
        curve = [{"epoch": 1, "metrics": {"dev_acc": answers["dev"][0]["acc"]}}]
        trained = {"curve": curve, "train_seconds": 60, "steps": 9}
        untrained = {"curve": [], "train_seconds": 0, "steps": 0}
        return untrained if trial.variant == "untrained" else trained, answers, answer(trial, far, harder=2)

    items = {"train": documents("train", 4), "dev": documents("dev", 20), "test": documents("test", 80)}
    far, trials = documents("far", far_size), []
    for model in models:
        encoder = {"name": ENCODERS[model], "revision": "abc"}
        settings = {"pretrained": {"encoder": encoder}, "augment": {}, "evaluate": {"long_document": 10}}
        for variant in variants:
            for seed in range(seeds):
                trials.append(Trial(f"{name}{len(trials)}", model, "near", seed, settings, 1, 1, variant=variant))
    data = _splits(storage, items, {"test": {"a.txt": 30, "b.txt": 50}})
    return _experiment(storage, name, ORDERING, data, far, trials, reference, outcome)


def paraphrase_paper(storage, has_test=True, grouped=False):
    """A third of the training pairs are paraphrases, and two thirds of all others.

    Each seed's `grouped` folds leave out another quarter of the pairs.
    """

    def pairs(kind, count):
        labels = [int((i % 3 == 0) == (kind == "train")) for i in range(count)]
        return tuple(
            Pair(f"{kind}{i}", f"{kind} {i // 2}", f"{kind}{i} " * (1 + i % 5), labels[i]) for i in range(count)
        )

    def answer(trial, items):
        rng, noise = random.Random(trial.id + items[0].id), 0.25 if trial.model == "fine-tuned" else 0.7
        chances = [min(1, max(0, rng.gauss(pair.label, noise))) for pair in items]
        predictions = [
            {"id": pair.id, "gold": pair.label, "label": int(chance > 0.5), "probability": chance}
            for pair, chance in zip(items, chances, strict=True)
        ]
        return asdict(measure([pair.label for pair in items], chances)), predictions, chances[:50]

    def outcome(trial):
        judged = {"holdout": items["train"][trial.seed :: 4]} if trial.model == "fine-tuned" else {"cv": items["train"]}
        kept = [row for row in range(len(items["train"])) if row % 4 != trial.seed]
        if grouped and "cv" in judged:
            judged["cv_grouped"] = [items["train"][row] for row in kept]
        judged |= {split: own for split, own in items.items() if split != "train"}
        answers = {split: answer(trial, own) for split, own in judged.items()}
        if "cv_grouped" in answers:
            for row, prediction in zip(kept, answers["cv_grouped"][1], strict=True):
                prediction["row"] = row
        return {"densities": {}, "learning_curve": None}, answers, answer(trial, far)

    items = {"train": pairs("train", 120)}
    if has_test:
        items |= {"dev": pairs("dev", 60), "test": pairs("test", 150)}
    far = pairs("far", 90)
    systems = ("es-cosine", "en-cosine", "fine-tuned")
    trials = [Trial(f"{system}{seed}", system, "near", seed, {}, 1, 1) for system in systems for seed in range(3)]
    data = _splits(storage, items, {"train": {"a.csv": 50, "b.csv": 70}})
    return _experiment(storage, "pairs", PARAPHRASE, data, far, trials, "es-cosine", outcome)
