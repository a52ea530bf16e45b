"""Simulates the ordering paper's grid, 90 trials, on 16 GPUs: python -m benchmarks.placement

It assumes that a trial's work goes with its layers and its training sentences (the paper's Table 1), that the longest
takes 16 hours alone, that a move costs two minutes, and that trials on one GPU take turns and gain nothing by it. So it
shows only what placement loses.
"""

import random
from collections.abc import Callable, Mapping
from itertools import product
from statistics import fmean
from typing import cast

from jobs.cluster.sharing import Placement

GPUS, ON_A_GPU, LONGEST_HOURS, MOVE_HOURS, DRAWS = 16, 4, 16.0, 2 / 60, 20
LAYERS = {"roberta": 12, "bert": 12, "distilbert": 6, "xlm-r": 12, "mbert": 12, "mdistilbert": 6}
SENTENCES = {"nips": 2400 * 6, "aan": 8500 * 5, "nsf": 96000 * 8.9, "roc": 78500 * 5, "sind": 40000 * 5}

Slot = tuple[int, int]  # a GPU, and a place on it


class InOrder(Placement):
    """As Ray places trials by itself: each worker takes the longest that waits."""

    def assign(self, worker: object, gpu: object, now: float) -> str | None:
        return self.waiting.pop(0) if self.waiting else None


def hours(placement: Placement, planned: Mapping[str, float], actual: Mapping[str, float], on_a_gpu: int) -> float:
    running: dict[Slot, str] = {}
    done, now = dict.fromkeys(planned, 0.0), 0.0
    while placement.waiting or running:
        for slot in product(range(GPUS), range(on_a_gpu)):  # Ray fills one GPU before the next
            if slot not in running and (trial := placement.assign(slot, slot[0], 3600 * now)):
                running[slot] = trial
        if moving := placement.next_to_move():
            done[running.pop(cast(Slot, moving))] -= MOVE_HOURS
            placement.put_back(moving, 3600 * now)
            continue
        turns = {slot: sum(other[0] == slot[0] for other in running) for slot in running}
        step = min((actual[trial] - done[trial]) * turns[slot] for slot, trial in running.items())
        step = min(step, 0.1)  # so that each trial's pace is known
        now += step
        for slot, trial in list(running.items()):
            done[trial] += step / turns[slot]
            placement.advance(trial, max(done[trial], 0) / planned[trial], 3600 * now)
            if done[trial] >= actual[trial] - 1e-9:
                del running[slot]
                placement.release(slot, 3600 * now)
    return now


def main() -> None:
    unit = LONGEST_HOURS / max(LAYERS.values()) / max(SENTENCES.values())
    grid = product(LAYERS, SENTENCES, range(3))
    planned = {f"{model} {data} {seed}": unit * LAYERS[model] * SENTENCES[data] for model, data, seed in grid}
    rng = random.Random(0)
    stopped = [{trial: rng.uniform(0.3, 1) * work for trial, work in planned.items()} for _ in range(DRAWS)]
    ways: dict[str, Callable[[Mapping[str, float]], float]] = {
        "four on a GPU, as Ray packs them": lambda actual: hours(InOrder(planned, GPUS), planned, actual, ON_A_GPU),
        "four on a GPU, as sentlab places them": lambda actual: hours(
            Placement(planned, GPUS), planned, actual, ON_A_GPU
        ),
        "one on a GPU": lambda actual: hours(InOrder(planned, GPUS), planned, actual, 1),
        "the least possible": lambda actual: max(*actual.values(), sum(actual.values()) / GPUS),
    }
    print(f"{'Hours':40}{'whole schedules':>16}{'stopped early, at 30% to 100%':>32}")
    for name, way in ways.items():
        print(f"{name:40}{way(planned):16.1f}{fmean(map(way, stopped)):32.1f}")


if __name__ == "__main__":
    main()
