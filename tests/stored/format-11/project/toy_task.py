"""A plug-in on the public names alone, which tests copy beside a spec: it guesses the labels' mean."""

import json
import random
from dataclasses import dataclass
from statistics import fmean

import sentlab


@dataclass(frozen=True)
class Settings:
    rate: float = 0.5
    noise: float = 0.0


class Guess:
    def __init__(self, value=0.0):
        self.value = value

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]

    def save(self, folder):
        (folder / "guess.json").write_text(json.dumps(self.value))


def train(trial):
    guess, mean = Guess(), fmean(example.label for example in trial.train)
    for _ in trial.steps(guess, save=guess.save, state=[guess]):
        guess.value += trial.settings.rate * (mean - guess.value) + trial.settings.noise * random.random()
        trial.report(abs(mean - guess.value), 1, trial.settings.rate)


def fit(predictions, gold):
    return 1 / (1 + fmean(abs(one - other) for one, other in zip(predictions, gold, strict=True)))


TASK = sentlab.Task(
    name="toy",
    settings=Settings,
    pretrained=False,
    read=lambda row: sentlab.Example(row["text"], float(row["size"])),
    schedule=lambda settings, examples: (4, 2),
    train=train,
    load=lambda folder, device: Guess(json.loads((folder / "guess.json").read_text())),
    predict=lambda guess, texts: [guess.value] * len(texts),
    metrics={"fit": fit, "mean": lambda predictions, gold: fmean(predictions)},
    primary_metric="fit",
)
