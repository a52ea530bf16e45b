"""A cross-encoder with one output, the log-odds of a paraphrase. Its folder is one that `transformers` reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModelForSequenceClassification

from corpora.errors import InputError
from corpora.pretrained import Pretrained, match_file_modes
from corpora.values import Pair
from encoder_kit import attention, devices, forward, layouts
from encoder_kit.batches import Arrays, Layout, Shape, lay_out
from encoder_kit.inference import Arithmetic
from encoder_kit.loading import load_config, load_tokenizer, load_weights, quiet
from encoder_kit.precision import InferencePrecision
from paraphrase.copies import in_ordinary_case
from paraphrase.features.encoders import Halving
from paraphrase.features.steps import Texts, in_batches, longest_first
from paraphrase.settings import FineTuningSettings

_MARKS = "marks.safetensors"
_SCORING_BATCH = 32
_GPU_SCORING_BATCH = 128

# A trained head is sure of its answers to another question, and the first steps would go to undoing that.
_HEAD_SHRINKAGE = 0.25
_AGREEING_LABELS = ("entail", "paraphrase", "duplicate", "equivalent")  # how their names begin

_PAIRS_PER_CALL = 2048  # bounds the tokenizer's Python lists


class Mark(IntEnum):
    """Where the other text has a token. Saved models have a vector for each mark, so the marks never change."""

    SPECIAL = 0  # a token of neither text, or padding
    IN_PLACE = 1  # in a run of tokens that both texts have, in the same order of runs
    MOVED = 2  # the other text has it outside those runs too
    NEW = 3


class Encoded(NamedTuple):
    """A pair as the network reads it. Each array has the shape (L,), with the tokenizer's special tokens."""

    token: np.ndarray
    segment: np.ndarray
    mark: np.ndarray


class Network(nn.Module):
    def __init__(self, model: Any, tokenizer: Any, *, marks: bool) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer
        # Without marks, an encoder stays at chance on 1,000 pairs of PAWS: see benchmarks/fine_tuning.py.
        # They are added to the word embeddings. Zeros, so that the pretrained encoder starts undisturbed.
        width = model.get_input_embeddings().weight.shape[1]
        self.marks = nn.Embedding.from_pretrained(torch.zeros(len(Mark), width), freeze=False) if marks else None
        tokens = tokenizer("a", "b")["input_ids"]
        is_enclosed = (tokens[0], tokens[-1]) == (tokenizer.cls_token_id, tokenizer.sep_token_id)
        can_pack = layouts.reads_first_token(model) and is_enclosed and not getattr(model.config, "is_decoder", False)
        self.as_typed = False  # a model of format 6 or before reads capitals as they are
        self.forward_path = "packed" if can_pack else "stock"

    @classmethod
    def load(cls, folder: Path, device: str) -> "Network":
        with _loading(str(folder), device), quiet():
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
        """Returns the pairs' tokens and marks. A pair that is longer than the tokenizer's limit is trimmed."""
        shown = pairs if self.as_typed else [tuple(map(in_ordinary_case, texts)) for texts in pairs]
        encoded = []
        for some in in_batches(list(shown), _PAIRS_PER_CALL):
            found = self.tokenizer(*map(list, zip(*some, strict=True)), truncation=True)
            for row, tokens in enumerate(found["input_ids"]):
                token = np.array(tokens, np.int32)
                segment, mark = np.zeros(len(token), np.int8), np.zeros(len(token), np.int8)
                if "token_type_ids" in found:
                    segment[:] = found["token_type_ids"][row]
                if self.marks is not None:
                    first, second = (np.array(found.sequence_ids(row)) == side for side in (0, 1))
                    mark[first], mark[second] = mark_tokens(token[first].tolist(), token[second].tolist())
                encoded.append(Encoded(token, segment, mark))
        return encoded

    def lay_out(self, pairs: Sequence[Encoded], shape: Shape | None = None) -> Arrays:
        if self.forward_path == "packed":
            return _packed(pairs, shape)
        return _padded(pairs, self.tokenizer)

    def forward(self, layout: Arrays, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
        """Returns the log-odds in fp32, (B,). Under a fixed shape, those of the filler pairs follow."""
        if isinstance(layout, Layout):
            word_TE = self._words(tensors["token_T"], tensors["mark_T"])
            first_BH = forward.packed(self.encoder, word_TE, layout.batch(tensors), markers_only=True)
            with devices.autocast(self.device, None):
                return layouts.classifier_outputs(self.model, first_BH.float())[:, 0]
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
        """Returns the mean log-odds over both orders of the texts, so that swapping them changes nothing."""
        both_ways = {(pair.text1, pair.text2) for pair in pairs} | {(pair.text2, pair.text1) for pair in pairs}
        size = _GPU_SCORING_BATCH if devices.is_gpu(self.device) else _SCORING_BATCH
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
def _loading(name: str, device: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, AssertionError, SafetensorError) as error:
        raise InputError(f"Cannot load {name} as a cross-encoder on {device}: {error}") from error


def start_from(
    encoder: Pretrained,
    settings: FineTuningSettings,
    seed: int,
    device: str,
    on_note: Callable[[str], object] = lambda note: None,
) -> Network:
    """Returns a network that is ready for fine-tuning. `seed` gives the weights of a new head."""
    where = encoder.load_arguments
    with _loading(encoder.name, device), quiet(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        config = load_config(encoder.name, **where)
        if key := layouts.attention_dropout_key(config):
            setattr(config, key, 0.0)  # it rules out the fast attention kernels of a CPU
        tokenizer = load_tokenizer(encoder.name, **where)
        _check(encoder.name, config, tokenizer, settings)
        model, report = load_weights(
            AutoModelForSequenceClassification, encoder.name, config=config, output_loading_info=True, **where
        )
        _check_weights(encoder.name, model, report["missing_keys"])
        name, layer = layouts.classifier_layer(model)
        if f"{name}.weight" in report["missing_keys"]:
            blend = torch.eye(config.num_labels)[0]
        elif (contrast := _contrast(config.id2label)) is not None:
            blend = _HEAD_SHRINKAGE * contrast
        else:
            layer.reset_parameters()
            blend = torch.eye(config.num_labels)[0]
            on_note(f"No label of {encoder.name} is known to mean a paraphrase, so its last layer starts at random.")
        layouts.keep_one_output(model, blend)

        positions = getattr(config, "max_position_embeddings", math.inf) - 2  # RoBERTa's kin keep two rows
        tokenizer.model_max_length = min(settings.max_tokens, positions)
        # A multilingual table is most of the weights, and moving one language's rows would part it from the others.
        model.get_input_embeddings().requires_grad_(False)
        return Network(model, tokenizer, marks=settings.marks).to(device).eval()


def _contrast(labels: dict[int, str]) -> torch.Tensor | None:
    """Returns weights for the output that means agreement less the others' mean, or None if no label says which."""
    if len(labels) == 1:
        return torch.ones(1)
    agreeing = [place for place, name in labels.items() if name.lower().startswith(_AGREEING_LABELS)]
    if not agreeing and len(labels) == 2:
        agreeing = [1]  # as the labels of pairs go
    if len(agreeing) != 1:
        return None
    contrast = torch.full((len(labels),), -1 / (len(labels) - 1))
    contrast[agreeing] = 1
    return contrast


def _check(name: str, config: Any, tokenizer: Any, settings: FineTuningSettings) -> None:
    if tokenizer.pad_token is None:
        raise InputError(f"{name} has no padding token. Set fine_tuning.encoder to a BERT-like encoder.")
    is_bert_like = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_encoder_decoder", False)
    if settings.marks and not (is_bert_like and tokenizer.is_fast):
        raise InputError(
            f"Marks need a BERT-like encoder with a fast tokenizer. For {name}, set fine_tuning.marks=false."
        )


def _check_weights(name: str, model: Any, missing: set[str]) -> None:
    prefix = f"{model.base_model_prefix}."
    inner = (key.removeprefix(prefix) for key in missing if key.startswith(prefix))
    if lacking := sorted(key for key in inner if not layouts.is_pooler_weight(key)):
        raise InputError(f"{len(lacking)} of the encoder's weights are missing from {name}, such as {lacking[0]}.")


def mark_tokens(first: list[int], second: list[int]) -> tuple[list[Mark], list[Mark]]:
    """Returns the marks of both texts' tokens. By itself, an encoder is slow to learn this comparison."""
    left1, left2 = dict(enumerate(first)), dict(enumerate(second))  # by place, the tokens outside the shared runs
    for start1, start2, size in SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks():
        for step in range(size):
            del left1[start1 + step], left2[start2 + step]
    return _marks(len(first), left1, set(left2.values())), _marks(len(second), left2, set(left1.values()))


def _marks(count: int, left: dict[int, int], left_in_other: set[int]) -> list[Mark]:
    marks = [Mark.IN_PLACE] * count
    for place, token in left.items():
        marks[place] = Mark.MOVED if token in left_in_other else Mark.NEW
    return marks


def as_documents(pairs: Sequence[Encoded]) -> list[list[np.ndarray]]:
    """Returns each pair as a document of one sentence, around which `encoder_kit` puts the outer special tokens."""
    return [[pair.token[1:-1]] for pair in pairs]


def _packed(pairs: Sequence[Encoded], shape: Shape | None) -> Layout:
    """Returns the pairs laid end to end. They must all begin with one token, and end with one."""
    layout = lay_out(as_documents(pairs), pairs[0].token[0], pairs[0].token[-1], shape)
    spare = np.zeros(len(layout.arrays["token_T"]) - sum(len(pair.token) for pair in pairs), np.int64)
    layout.arrays["segment_T"] = np.concatenate([*(pair.segment for pair in pairs), spare])
    layout.arrays["mark_T"] = np.concatenate([*(pair.mark for pair in pairs), spare])
    return layout


def _padded(pairs: Sequence[Encoded], tokenizer: Any) -> Arrays:
    """Returns the pairs padded to a row each."""
    size = len(pairs), max(len(pair.token) for pair in pairs)
    token_BL = np.full(size, tokenizer.pad_token_id, np.int64)
    segment_BL, mark_BL, real_BL = (np.zeros(size, np.int64) for _ in range(3))
    for row, pair in enumerate(pairs):
        columns = slice(len(pair.token)) if tokenizer.padding_side == "right" else slice(-len(pair.token), None)
        token_BL[row, columns], segment_BL[row, columns], mark_BL[row, columns] = pair
        real_BL[row, columns] = 1
    return Arrays({"token_BL": token_BL, "segment_BL": segment_BL, "mark_BL": mark_BL, "real_BL": real_BL})
