"""Finished ordering experiments that no run made: grids with variants and seeds, and searches."""

import time
from itertools import product

from jobs.registry import task_named
from jobs.results.plans import save_plan
from jobs.store.experiment import Experiment
from jobs.store.job_files import Environment, JobFiles, Result
from jobs.store.tables import DataRecord
from jobs.store.trials import Trial, trial_id

BEGAN = time.time() - 86400


def planned(storage, name, models=("bert",), variants=None, datasets=("day",), seeds=(0, 1), points=({},), rate=0.1):
    """`variants` has each one's recipe."""
    spec = {"task": "ordering", "recipe": "fast", "keep_models": "all"}
    if points[0]:
        spec["search"] = {setting: [point[setting] for point in points] for setting in points[0]}
    data = DataRecord({"train": 9, "dev": 3, "test": 3}, dict.fromkeys(("train", "dev", "test"), "f" * 64), [])
    trials = []
    for variant, model, point, dataset, seed in product(variants or [None], models, points, datasets, seeds):
        settings = {"train": {"learning_rate": rate, **point}}
        key = trial_id({"trial": [variant, model, dataset, seed, settings]})
        trials.append(Trial(key, model, dataset, seed, settings, 1, 1, point=point, variant=variant))
    specs = {variant: {**spec, "recipe": recipe} for variant, recipe in (variants or {}).items()}
    primary_metric = task_named("ordering").primary_metric
    experiment = Experiment(storage, name, spec, dict.fromkeys(datasets, data), trials, primary_metric, variants=specs)
    save_plan(experiment)
    return experiment


def finish_with(experiment, trial, acc, *, model=False, **figures):
    """Its test accuracy is one lower, and it took a minute."""
    files = JobFiles(experiment.storage, trial.id)
    scores = {"dev": {"acc": acc}, "test": {"acc": acc - 1, "tau": acc / 100}}
    curve = [{"epoch": epoch, "metrics": {"dev_acc": acc * epoch / 2}} for epoch in (1, 2)]
    environment = Environment(started=BEGAN + trial.seed, ended=BEGAN + trial.seed + 60)
    if model:
        (files.folder / "outputs" / "model" / "weights").write_bytes(trial.id.encode())
    files.finish(Result({**scores, "curve": curve, **figures}, environment, files.folder / "outputs"))
