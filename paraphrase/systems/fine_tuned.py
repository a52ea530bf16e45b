"""A cross-encoder that is fine-tuned on the user's pairs, in their own language."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors import SafetensorError
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

from corpora.errors import InputError, SentlabError
from corpora.pretrained import Pretrained, match_file_modes
from corpora.values import Pair
from paraphrase.features.loading import no_progress_bars
from paraphrase.features.steps import Texts, in_batches, longest_first
from paraphrase.settings import FineTuningSettings
from paraphrase.systems.catalogue import ClassifierKind
from paraphrase.systems.classifiers import Classifier

_WARMUP = 0.1
_SORTED_BATCHES = 8  # are filled together by length, which spares padding
_SCORING_BATCH = 32

OnStep = Callable[[torch.Tensor, int, float], None]  # the summed loss, still on the device; the pairs; the rate


class Network:
    def __init__(self, name: str, device: str, **arguments: Any) -> None:
        arguments["trust_remote_code"] = False  # left unset, transformers offers to run the code in a folder
        try:
            with no_progress_bars():
                self._tokenizer = AutoTokenizer.from_pretrained(name, **arguments)
                self._model = AutoModelForSequenceClassification.from_pretrained(
                    name, num_labels=1, ignore_mismatched_sizes=True, dtype=torch.float32, **arguments
                ).to(device)
        except (OSError, ValueError, RuntimeError, AssertionError, SafetensorError) as error:
            raise InputError(f"Cannot load {name} as a cross-encoder on {device}: {error}") from error
        if self._tokenizer.pad_token is None:
            raise InputError(f"{name} has no padding token. Set fine_tuning.encoder to a BERT-like encoder.")

    @classmethod
    def trained(
        cls,
        encoder: Pretrained,
        pairs: Sequence[Pair],
        settings: FineTuningSettings,
        seed: int,
        device: str,
        on_step: OnStep,
        weights: np.ndarray | None = None,
    ) -> "Network":
        with _seeded(seed, device):
            network = cls(encoder.name, device, **encoder.load_arguments)
            network._fit(pairs, weights, settings, random.Random(seed), on_step)
        return network

    def _fit(
        self,
        pairs: Sequence[Pair],
        weights: np.ndarray | None,
        settings: FineTuningSettings,
        chance: random.Random,
        on_step: OnStep,
    ) -> None:
        model, tokenizer = self._model.train(), self._tokenizer
        positions = getattr(model.config, "max_position_embeddings", math.inf) - 2  # RoBERTa's kin keep two rows
        tokenizer.model_max_length = min(settings.max_tokens, positions)
        # A multilingual table is most of the weights, and little of it is ever seen.
        model.get_input_embeddings().requires_grad_(False)
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        adam = torch.optim.AdamW(trained, settings.learning_rate, weight_decay=0, fused=True)
        steps = count_steps(len(pairs), settings)
        schedule = get_linear_schedule_with_warmup(adam, round(_WARMUP * steps), steps)
        # With a mean of 1, the weights leave the clipping of gradients as it is.
        shares = None if weights is None else weights / weights.mean()
        for _ in range(settings.epochs):
            for rows in _batches(pairs, settings.batch_size, chance):
                batch = [pairs[row] for row in rows]
                logits = self._run([tuple(chance.sample((pair.text1, pair.text2), 2)) for pair in batch])
                gold = logits.new_tensor([pair.label for pair in batch])
                share = None if shares is None else logits.new_tensor(shares[rows])
                loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, gold, share)
                if not loss.isfinite():
                    raise SentlabError("The loss became non-finite. Lower fine_tuning.learning_rate.")
                loss.backward()
                torch.nn.utils.clip_grad_norm_(trained, 1.0)
                adam.step()
                rate = adam.param_groups[0]["lr"]
                schedule.step()
                adam.zero_grad()
                on_step(loss.detach() * len(batch), len(batch), rate)
        model.eval()

    @torch.inference_mode()
    def logits(self, pairs: Sequence[Pair]) -> np.ndarray:
        """The mean over both ways round, so that swapping the texts changes nothing."""
        both_ways = {(pair.text1, pair.text2) for pair in pairs} | {(pair.text2, pair.text1) for pair in pairs}
        found: dict[Texts, float] = {}
        for batch in in_batches(longest_first(both_ways), _SCORING_BATCH):
            found.update(zip(batch, self._run(batch).tolist(), strict=True))
        return np.array([(found[pair.text1, pair.text2] + found[pair.text2, pair.text1]) / 2 for pair in pairs])

    def notes(self, pairs: Sequence[Pair]) -> list[str]:
        tokens = self._tokenizer([pair.text1 for pair in pairs], [pair.text2 for pair in pairs], verbose=False)
        count = sum(len(row) > self._tokenizer.model_max_length for row in tokens["input_ids"])
        return [f"{count} of {len(pairs)} pairs were longer than the model reads, and were trimmed."] if count else []

    def save(self, folder: Path) -> None:
        with no_progress_bars():
            self._model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)
        match_file_modes(folder)

    def _run(self, batch: Sequence[Texts]) -> torch.Tensor:
        columns = map(list, zip(*batch, strict=True))
        tokens = self._tokenizer(*columns, padding=True, truncation=True, return_tensors="pt")
        return self._model(**tokens.to(self._model.device)).logits[:, 0]


class FineTuned:
    """The network, and the calibration of its log-odds."""

    kind: ClassVar[ClassifierKind] = "fine-tuned"

    def __init__(self, network: Network, scaling: Classifier) -> None:
        self.network, self._scaling = network, scaling
        self.arrays, self.threshold = scaling.arrays, scaling.threshold

    def probabilities(self, pairs: Sequence[Pair]) -> np.ndarray:
        return self._scaling.probabilities(self.network.logits(pairs)[:, None])


def count_steps(pairs: int, settings: FineTuningSettings) -> int:
    return settings.epochs * math.ceil(pairs / settings.batch_size)


@contextmanager
def _seeded(seed: int, device: str) -> Iterator[None]:
    """Seeds the CPU and `device` for the block. Unless told which cards, `fork_rng` starts CUDA on all of them."""
    cards = [] if device == "cpu" else [torch.device(device)]
    with torch.random.fork_rng(devices=cards):
        torch.default_generator.manual_seed(seed)
        for card in cards:
            with torch.cuda.device(card):
                torch.cuda.manual_seed(seed)
        yield


def _batches(pairs: Sequence[Pair], size: int, chance: random.Random) -> list[list[int]]:
    """Rows of `pairs`."""
    batches = []
    for some in in_batches(chance.sample(range(len(pairs)), len(pairs)), size * _SORTED_BATCHES):
        batches += in_batches(sorted(some, key=lambda row: len(pairs[row].text1) + len(pairs[row].text2)), size)
    return chance.sample(batches, len(batches))
