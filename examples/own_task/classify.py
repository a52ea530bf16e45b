"""Text classification with a Hugging Face encoder, as a task of sentlab's: sentlab run examples/own_task/topics.yaml"""

import math
import random
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from sklearn.metrics import accuracy_score, f1_score

import sentlab


@dataclass(frozen=True)
class Settings:
    """A spec sets these under `train`, and a search may vary any of them."""

    epochs: int = 5
    batch_size: int = 16
    learning_rate: float = 5e-5
    weight_decay: float = 0.01
    warmup: float = 0.1  # the share of the steps in which the learning rate rises
    max_tokens: int = 128

    def __post_init__(self) -> None:
        if min(self.epochs, self.batch_size, self.max_tokens) < 1 or self.learning_rate <= 0:
            raise ValueError("epochs, batch_size, max_tokens and learning_rate must be above 0")


def schedule(settings: Settings, examples: int) -> tuple[int, int]:
    """Returns the number of epochs, and the steps of each."""
    return settings.epochs, math.ceil(examples / settings.batch_size)


def train(trial: sentlab.Trial) -> None:
    settings, labels = trial.settings, sorted({example.label for example in trial.train})
    tokenizer = transformers.AutoTokenizer.from_pretrained(trial.model, revision=trial.revision)
    tokenizer.model_max_length = min(settings.max_tokens, tokenizer.model_max_length)  # it is saved with the model
    network = transformers.AutoModelForSequenceClassification.from_pretrained(
        trial.model,
        revision=trial.revision,
        dtype=torch.float32,
        id2label=dict(enumerate(labels)),
        label2id={label: number for number, label in enumerate(labels)},
    )
    classifier = transformers.pipeline("text-classification", network, tokenizer=tokenizer, device=trial.device)

    matrices = [weight for weight in network.parameters() if weight.ndim > 1]
    others = [weight for weight in network.parameters() if weight.ndim <= 1]  # biases and norms don't decay
    groups = [{"params": matrices, "weight_decay": settings.weight_decay}, {"params": others, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, lr=settings.learning_rate)
    steps = math.prod(schedule(settings, len(trial.train)))
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, round(settings.warmup * steps), steps)

    def save(folder: Path) -> None:
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)

    # This loop goes on from a checkpoint if there is one, and saves the epoch that is best on dev.
    shuffled_for = None
    for epoch, batch in trial.steps(classifier, save=save, state=[network, optimizer, scheduler]):
        if epoch != shuffled_for:  # the order follows from the epoch, so a resumed trial has the same batches
            shuffled, shuffled_for = random.Random(f"{trial.seed} {epoch}").sample(trial.train, len(trial.train)), epoch
        examples = shuffled[batch * settings.batch_size : (batch + 1) * settings.batch_size]
        inputs = tokenizer([example.text for example in examples], padding=True, truncation=True, return_tensors="pt")
        gold = torch.tensor([network.config.label2id[example.label] for example in examples], device=trial.device)

        network.train()
        loss = torch.nn.functional.cross_entropy(network(**inputs.to(trial.device)).logits, gold)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        trial.report(loss.item(), len(examples), scheduler.get_last_lr()[0])
        scheduler.step()


def predict(classifier: transformers.Pipeline, texts: list[str]) -> list[str]:
    classifier.model.eval()
    return [answer["label"] for answer in classifier(texts, batch_size=32, truncation=True)]


def macro_f1(predictions: list[str], gold: list[str]) -> float:
    return f1_score(gold, predictions, average="macro", zero_division=0)


TASK = sentlab.Task(
    name="classification",
    settings=Settings,
    schedule=schedule,
    train=train,
    predict=predict,
    metrics={"accuracy": accuracy_score, "macro_f1": macro_f1},
    primary_metric="accuracy",
)
