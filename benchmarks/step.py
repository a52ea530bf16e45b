"""The training step of a GPU, under recipes `paper` and `best`: python -m benchmarks.step

It counts an epoch's shapes and the host's work for a step, which the CUDA stand-in can do too:
python -m tests.cuda_stand_in python -m benchmarks.step
On a real GPU the step is also timed by turns with a plain loop on transformers, in bf16 with fused Adam.
"""

import argparse
import copy
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.ordering_baselines import Stock, padded
from benchmarks.timing import seconds
from benchmarks.workload import Workload, add_arguments, write_workload
from coherence.augment import EpochExamples, Example, steps_per_epoch
from coherence.loading import build
from coherence.network import MarkerModel
from coherence.settings import RECIPES, TrainSettings
from coherence.training import Optimizer
from encoder_kit import devices, graphs
from encoder_kit.batches import Shapes
from encoder_kit.precision import resolve_precision
from encoder_kit.tokens import joint_length, tokenize
from tests import cuda_stand_in
from tests.operator_calls import OperatorCalls

_RATE = 2e-6
_TURNS = 4
Step = Callable[[Sequence[Example]], object]


class Trial:
    """A recipe's model, and the batches of its first epoch."""

    def __init__(self, workload: Workload, recipe: str) -> None:
        self.recipe, self.settings = recipe, RECIPES[recipe]
        self.model = build(str(workload.folder / "encoder"), self.settings.network, seed=0).to(workload.device).train()
        self.corpus = tokenize(self.model.tokenizer, workload.documents("train"))
        self.batches = self.epoch()
        resolved = resolve_precision("auto", workload.device, recipe)
        self.precision = devices.precision_on(self.model.device, resolved)

    def epoch(self) -> list[list[Example]]:
        size = self.settings.train.batch_size
        examples = EpochExamples(self.corpus, self.settings.augment, self.model.capacity, seed=0, epoch=1)
        return [examples.batch(step, size) for step in range(steps_per_epoch(len(self.corpus), self.settings))]

    def optimizer(self, with_graphs: bool = True) -> Optimizer:
        model, settings = copy.deepcopy(self.model), self.settings.train
        return Optimizer(model, self.corpus, settings, self.precision, graphs=with_graphs, on_note=print)


def plain_step(model: MarkerModel, settings: TrainSettings) -> Step:
    stock, device = Stock(model), model.device
    adam = torch.optim.Adam(stock.parameters(), lr=_RATE, fused=True)
    has_bf16 = devices.is_ampere_or_later(device)
    scaler = torch.amp.GradScaler(device.type, enabled=not has_bf16)

    def step(batch: Sequence[Example]) -> None:
        tensors = padded(model.tokenizer, [one.sentences for one in batch], [one.shown for one in batch])
        with torch.autocast(device.type, torch.bfloat16 if has_bf16 else torch.float16):
            loss = stock(**{name: values.to(device, non_blocking=True) for name, values in tensors.items()})["loss"]
        scaler.scale(loss).backward()
        if settings.clip:
            scaler.unscale_(adam)
            torch.nn.utils.clip_grad_norm_(stock.parameters(), settings.clip)
        scaler.step(adam)
        scaler.update()
        adam.zero_grad()

    return step


def timed(step: Step, batches: Sequence[Sequence[Example]]) -> float:
    def run() -> None:
        for batch in batches:
            step(batch)
        torch.cuda.synchronize()

    return seconds(run)


def speed_row(trial: Trial, steps: int) -> str:
    batches, replayed = trial.batches[:steps], trial.optimizer()
    contenders = {
        "plain": plain_step(copy.deepcopy(trial.model), trial.settings.train),
        "eager": partial(trial.optimizer(with_graphs=False).step, learning_rate=_RATE),
        "graphed": partial(replayed.step, learning_rate=_RATE),
    }
    first_two_passes = timed(contenders["graphed"], 2 * batches)  # after which every shape is recorded
    for name in ("plain", "eager"):  # only now, as recording empties the allocator's cache
        timed(contenders[name], batches)
    total = dict.fromkeys(contenders, 0.0)
    for turn in range(_TURNS):
        for name, step in contenders.items():
            total[name] += timed(step, batches[turn::_TURNS])
    replayed.close()
    cells = [trial.recipe, trial.precision, replayed.forward_path]
    cells += [f"{1000 * own / len(batches):.1f}" for own in total.values()]
    cells += [f"{total['plain'] / total['graphed']:.2f}", f"{first_two_passes - 2 * total['graphed']:.1f}"]
    return f"| {' | '.join(cells)} |"


def profile(trial: Trial) -> str:
    step, batches = partial(trial.optimizer().step, learning_rate=_RATE), trial.batches[:20]
    timed(step, 2 * batches)
    with torch.profiler.profile() as profiler:
        timed(step, batches)
    return profiler.key_averages().table(sort_by="self_device_time_total", row_limit=25)


def counts_row(trial: Trial) -> str:
    shapes = Shapes(trial.corpus, trial.model.capacity)
    documents = [[example.sentences for example in batch] for batch in trial.batches]
    fitted = [shapes.fitting(own, trial.settings.train.batch_size) for own in documents]
    padding = sum(shape.tokens for shape in fitted) / sum(joint_length(one) for own in documents for one in own) - 1

    optimizer, calls = trial.optimizer(), []
    for _ in range(30):  # eager, then checked until fp16 no longer overflows, then replayed
        with OperatorCalls() as own:
            optimizer.step(trial.batches[0], _RATE)
        calls.append(len(own.names))
        if calls[-1] < 100:
            break
    optimizer.close()

    # All that the host does for an epoch, with the device's part taken out.
    device, idle = trial.model.device, trial.optimizer()
    with patch.object(graphs.Graphs, "step", lambda self, shape, batch, take: devices.staged(batch, device)):
        host = seconds(lambda: [idle.step(batch, _RATE) for batch in trial.epoch()]) / len(trial.batches)
    cells = (trial.recipe, len(set(fitted)), f"{padding:.1%}", calls[0], calls[-1], f"{1000 * host:.2f}")
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--steps", type=int, help="timed steps; by default 200, and none on the stand-in")
    parser.add_argument(
        "--profile", action="store_true", help="also list where the time of 20 replayed steps of best goes"
    )
    arguments = parser.parse_args()
    if arguments.device != "cuda":
        parser.error("this needs a GPU, or the stand-in: python -m tests.cuda_stand_in python -m benchmarks.step")
    with tempfile.TemporaryDirectory() as folder:
        workload = write_workload(Path(folder), arguments)
        torch.backends.cuda.enable_cudnn_sdp(False)  # or the plain loop would wait for a plan at each new length
        trials = [Trial(workload, recipe) for recipe in ("paper", "best")]
        print(f"{workload.description}\n")
        print("| Recipe | Shapes in an epoch | Padding | Operator calls, first step | Replayed | Host ms a step |")
        print("|---" + "|--:" * 5 + "|")
        for trial in trials:
            print(counts_row(trial), flush=True)
        if steps := arguments.steps or (0 if cuda_stand_in.is_in_use() else 200):
            print("\n| Recipe | Precision | Path | Plain loop, ms | No graphs | Ours | × plain | Seconds to record |")
            print("|---" * 3 + "|--:" * 5 + "|")
            for trial in trials:
                print(speed_row(trial, steps), flush=True)
        if arguments.profile:  # last, as a profiler slows the launches after it
            print(profile(trials[-1]))


if __name__ == "__main__":
    main()
