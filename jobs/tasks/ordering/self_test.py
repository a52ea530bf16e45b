"""For `doctor`: a tiny trial on each device, its training step against fp32 on the CPU, and its speed."""

import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow.parquet as pq
import torch

from coherence.evaluation import evaluate_shuffled, shuffle_documents
from coherence.loading import load
from coherence.self_test import compare_with_cpu, time_steps, tiny_trial
from coherence.settings import TrialConfig
from corpora.errors import first_line
from corpora.pretrained import resolve
from corpora.splits import fingerprint
from encoder_kit.devices import has_bf16
from jobs.cluster.job import Context
from jobs.cluster.resources import Allocation
from jobs.cluster.shared_models import SharedModel
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.tables import Splits, predictions_name, share_splits
from jobs.task import Finding
from jobs.tasks.ordering.runners import OrderingRunner

_PAUSE_AT = 3  # steps
_SCORE_TOLERANCE = 1e-3


def check_training(gpus: Mapping[str, str]) -> list[Finding]:
    findings = []
    for device in gpus or ["cpu"]:
        findings += [*_guarded("trial", device, _trial), *_guarded("step", device, _steps)]
    one_of_each_kind = {name: device for device, name in reversed(list(gpus.items()))}
    for device in one_of_each_kind.values() or ["cpu"]:
        findings += _guarded("speed", device, _speed)
    return findings


def _guarded(check: str, device: str, run: Callable[[str], list[Finding]]) -> list[Finding]:
    try:
        return run(device)
    except Exception as error:  # whatever it is, the other checks go on
        return [Finding(check, "failed", f"{device}: {type(error).__name__}: {first_line(error)}")]


def _trial(device: str) -> list[Finding]:
    """Runs a tiny trial by a run's own code: it loads an encoder, trains, resumes, validates and saves."""
    with tempfile.TemporaryDirectory(prefix="sentlab-") as scratch:
        storage, encoder = Location(scratch), Path(scratch, "encoder")
        settings, items = tiny_trial(encoder)
        splits = share_splits(Splits(items, {name: fingerprint(split) for name, split in items.items()}, ()), storage)
        shared = SharedModel(resolve(str(encoder)), None)
        runner = OrderingRunner(shared, splits, TrialConfig(settings), math.inf, _PAUSE_AT)
        allocation = Allocation(torch.get_num_threads(), int(device != "cpu"), device)
        for part in (runner, replace(runner, pause_at=None)):
            context = Context(JobFiles(storage, "tiny"), allocation, lambda event: None)
            result = part.run(context)
        assert isinstance(result, dict), "only the first part pauses"

        outputs = Path(str(context.outputs))
        model = load(outputs / "model", device)
        again = evaluate_shuffled(model, shuffle_documents(model, items["dev"]), settings.evaluate)
        scores = np.array([one.scores for one in again.predictions])
        stored = pq.read_table(outputs / predictions_name("dev"))["scores"].to_pylist()
    values = {"device": device, **{key: result[key] for key in ("precision", "forward_path", "steps")}}
    opening = f"{device}, {result['precision']}, {result['forward_path']}: a tiny encoder was trained"
    if not np.allclose(scores, stored, _SCORE_TOLERANCE, _SCORE_TOLERANCE):
        return [Finding("trial", "failed", f"{opening}, but the saved model gives other scores", values)]
    status: Literal["ok", "warning"] = "warning" if result["forward_path"].startswith("eager") else "ok"
    return [Finding("trial", status, f"{opening}, and the saved model gives the same scores", values)]


def _steps(device: str) -> list[Finding]:
    """Compares the step in each precision that the device trains in with fp32 on the CPU."""
    precisions = [] if device == "cpu" else ["fp32", "fp16"]
    if has_bf16(torch.device(device)):
        precisions.append("bf16")
    findings = []
    for precision in precisions:
        found = compare_with_cpu(torch.device(device), precision)
        detail = (
            f"{device}, {precision}, {found.forward_path}, {found.attention} attention: the loss is "
            f"{found.loss_gap:.3%} off the CPU's in fp32 and the gradient {found.gradient_gap:.3%}. "
            f"{' '.join(found.notes)}"
        )
        gaps = {"loss_gap": found.loss_gap, "gradient_gap": found.gradient_gap}
        values = {"device": device, **asdict(found), **{key: None for key in gaps if not math.isfinite(gaps[key])}}
        status: Literal["ok", "warning"] = "warning" if found.notes else "ok"
        findings.append(Finding("step", status if found.agrees else "failed", detail.strip(), values))
    return findings


def _speed(device: str) -> list[Finding]:
    speed = time_steps(torch.device(device))
    detail = (
        f"{device}: {speed.milliseconds:.1f} ms a step, or {speed.documents_a_second:.1f} abstracts a second "
        f"({speed.layers} layers of width {speed.width}, {speed.precision}, {speed.forward_path})"
    )
    slowed = speed.forward_path.startswith("eager")
    return [Finding("speed", "warning" if slowed else "ok", detail, {"device": device, **asdict(speed)})]
