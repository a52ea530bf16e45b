"""A cross-encoder with one output, the log-odds of a paraphrase. Its folder is one that `transformers` reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn
from transformers import AutoModelForSequenceClassification

from corpora.errors import InputError
from corpora.pretrained import match_file_modes
from corpora.values import Pair
from encoder_kit import devices
from encoder_kit.encoding.batches import Arrays, Layout
from encoder_kit.encoding.shapes import Shape
from encoder_kit.inference import Arithmetic
from encoder_kit.model import attention, classifier_heads, forward
from encoder_kit.model.loading import load_tokenizer, load_weights, quiet
from encoder_kit.precision import InferencePrecision
from paraphrase.copies import in_ordinary_case
from paraphrase.features.batching import Halving
from paraphrase.features.steps import Texts, in_batches, longest_first
from paraphrase.tuning import encoding
from paraphrase.tuning.encoding import Encoded, Mark

_MARKS = "marks.safetensors"
_SCORING_BATCH = 32
_SCORING_BATCH_ON_A_CARD = 128


class Network(nn.Module):
    def __init__(self, model: Any, tokenizer: Any, *, marks: bool) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer
        # Added to the word embeddings. Zeros, so that the pretrained encoder starts undisturbed.
        width = model.get_input_embeddings().weight.shape[1]
        self.marks = nn.Embedding.from_pretrained(torch.zeros(len(Mark), width), freeze=False) if marks else None
        tokens = tokenizer("a", "b")["input_ids"]
        is_enclosed = (tokens[0], tokens[-1]) == (tokenizer.cls_token_id, tokenizer.sep_token_id)
        can_pack = (
            classifier_heads.reads_first_token(model) and is_enclosed and not getattr(model.config, "is_decoder", False)
        )
        self.as_typed = False  # a model of format 6 or before reads capitals as they are
        self.forward_path = "packed" if can_pack else "stock"

    @classmethod
    def load(cls, folder: Path, device: str) -> "Network":
        with loading(str(folder), device), quiet():
            model, tokenizer = load_weights(AutoModelForSequenceClassification, folder), load_tokenizer(folder)
            network = cls(model, tokenizer, marks=(folder / _MARKS).exists())
            if network.marks is not None:
                network.marks.load_state_dict(safetensors.torch.load_file(folder / _MARKS))
            return network.to(device).eval()

    def save(self, folder: Path) -> None:
        with quiet():
            self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        if self.marks is not None:
            safetensors.torch.save_file(self.marks.state_dict(), folder / _MARKS)
        match_file_modes(folder)

    @property
    def encoder(self) -> Any:
        return self.model.base_model

    @property
    def device(self) -> torch.device:
        return self.model.device

    def encode(self, pairs: Sequence[Texts]) -> list[Encoded]:
        shown = pairs if self.as_typed else [tuple(map(in_ordinary_case, texts)) for texts in pairs]
        return encoding.encode(self.tokenizer, shown, marks=self.marks is not None)

    def lay_out(self, pairs: Sequence[Encoded], shape: Shape | None = None) -> Arrays:
        if self.forward_path == "packed":
            return encoding.packed(pairs, shape)
        return encoding.padded(pairs, self.tokenizer)

    def forward(self, layout: Arrays, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
        """The fp32 log-odds, (B,). Under a shape, those of made-up pairs follow."""
        if isinstance(layout, Layout):
            word_TE = self._words(tensors["token_T"], tensors["mark_T"])
            first_BH = forward.packed(self.encoder, word_TE, layout.batch(tensors), markers_only=True)
            with devices.autocast(self.device, None):
                return classifier_heads.outputs(self.model, first_BH.float())[:, 0]
        arguments = {"attention_mask": tensors["real_BL"]}
        if "token_type_ids" in self.tokenizer.model_input_names:
            arguments["token_type_ids"] = tensors["segment_BL"]
        if self.marks is None:
            arguments["input_ids"] = tensors["token_BL"]
        else:
            arguments["inputs_embeds"] = self._words(tensors["token_BL"], tensors["mark_BL"])
        with attention.without_cudnn(self.device):
            return self.model(**arguments).logits[:, 0].float()

    def _words(self, token: torch.Tensor, mark: torch.Tensor) -> torch.Tensor:
        word = self.model.get_input_embeddings()(token)
        return word if self.marks is None else word + self.marks(mark)

    @torch.no_grad()  # not inference mode, in which the first use of flash attention could not check its gradients
    def logits(self, pairs: Sequence[Pair], precision: InferencePrecision = "fp32") -> np.ndarray:
        """The mean over both ways round, so that swapping the texts changes nothing."""
        both_ways = {(pair.text1, pair.text2) for pair in pairs} | {(pair.text2, pair.text1) for pair in pairs}
        size = _SCORING_BATCH_ON_A_CARD if devices.is_card(self.device) else _SCORING_BATCH
        found: dict[Texts, float] = {}
        was_training, halving = self.training, Halving("The fine-tuned network")
        self.eval()
        with Arithmetic(precision, self.encoder).in_force():
            for batch in in_batches(longest_first(both_ways), size):
                found.update(zip(batch, halving.run(self._score, batch), strict=True))
        self.train(was_training)
        return np.array([(found[pair.text1, pair.text2] + found[pair.text2, pair.text1]) / 2 for pair in pairs])

    def _score(self, batch: Sequence[Texts]) -> list[float]:
        layout = self.lay_out(self.encode(batch))
        return self(layout, layout.split(devices.send(layout.flat(), self.device))).tolist()

    def notes(self, pairs: Sequence[Pair]) -> list[str]:
        firsts = [in_ordinary_case(pair.text1) for pair in pairs]
        tokens = self.tokenizer(firsts, [in_ordinary_case(pair.text2) for pair in pairs], verbose=False)
        count = sum(len(row) > self.tokenizer.model_max_length for row in tokens["input_ids"])
        return [f"{count} of {len(pairs)} pairs were longer than the model reads, and were trimmed."] if count else []


@contextmanager
def loading(name: str, device: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, AssertionError, SafetensorError) as error:
        raise InputError(f"Cannot load {name} as a cross-encoder on {device}: {error}") from error
