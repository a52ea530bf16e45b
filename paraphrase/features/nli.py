"""Natural language inference: how likely a premise is to entail a hypothesis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from corpora.errors import InputError
from encoder_kit import devices
from encoder_kit.inference import Arithmetic
from encoder_kit.model.loading import allow_padding, load_config, load_tokenizer, load_weights
from paraphrase.features.batching import Halving, within_budget
from paraphrase.features.extractor import nli_labels
from paraphrase.features.precision import check_finite
from paraphrase.features.steps import Output, Step, Texts

# With padding. DeBERTa projects 512 positions for each group, so on a CPU too a group should be a few times that.
_TOKENS = {"cpu": 2048, "cuda": 16384}


class Nli:
    """Gives each (premise, hypothesis) the probabilities of entailment and of contradiction."""

    def __init__(self, step: Step, device: str) -> None:
        name, where = step.pretrained.name, step.pretrained.load_arguments
        config = load_config(name, **where)
        self._step, self._labels = step, nli_labels(step.pretrained)
        self._tokenizer = load_tokenizer(name, **where)
        allow_padding(self._tokenizer, config, name)
        kind = AutoModelForSequenceClassification
        model, report = load_weights(kind, name, config=config, output_loading_info=True, **where)
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{name} is no trained NLI model: it lacks the weights {missing[0]}.")
        self._model = model.to(device).eval()
        positions = getattr(config, "max_position_embeddings", 0)
        self._limit = min(self._tokenizer.model_max_length, positions or self._tokenizer.model_max_length)
        lacks_bf16 = step.precision == "bf16" and not devices.has_bf16(self._model.device)
        self._arithmetic = Arithmetic("fp32" if lacks_bf16 else step.precision, self._model.base_model)
        self._halving = Halving(name)

    def __call__(self, batch: Sequence[Texts]) -> list[Output]:
        lengths = np.array(list(map(len, self._tokenise(batch, truncation=False, verbose=False)["input_ids"])))
        values = np.zeros((len(batch), 2), np.float32)
        with torch.inference_mode(), self._arithmetic.in_force():
            for rows in within_budget(np.minimum(lengths, self._limit), _TOKENS[self._model.device.type]):
                values[rows] = self._halving.run(self._probabilities, [batch[row] for row in rows])
        return [
            Output(value, "trimmed" if length > self._limit else "")
            for value, length in zip(values, lengths, strict=True)
        ]

    def _probabilities(self, group: Sequence[Texts]) -> list[np.ndarray]:
        tokens = self._tokenise(group, truncation=True, max_length=self._limit, padding=True, return_tensors="pt")
        logit_BL = self._model(**tokens.to(self._model.device)).logits.float().cpu()
        check_finite(self._step, logit_BL.numpy())
        return list(logit_BL.softmax(dim=1)[:, self._labels].numpy())

    def _tokenise(self, batch: Sequence[Texts], **options: Any) -> Any:
        premises, hypotheses = map(list, zip(*batch, strict=True))
        return self._tokenizer(premises, hypotheses, **options)
