"""Sentence embeddings and cross-encoder scores. An input longer than the model reads is flagged as trimmed."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import normalize
from transformers import AutoModelForSequenceClassification

from corpora.errors import InputError
from encoder_kit import devices
from encoder_kit.inference import Arithmetic
from encoder_kit.loading import allow_padding, load_config, load_sentence_model, load_tokenizer, load_weights
from paraphrase.features.batching import Halving, check_finite, tokenised_groups, within_budget
from paraphrase.features.extractor import nli_labels
from paraphrase.features.steps import Output, Step, Texts, inner_layer

# Left to itself, torch takes cuDNN's for half precision on recent cards, and that makes a plan for each new shape.
_ATTENTION_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# With padding. DeBERTa projects 512 positions for each group, so on a CPU too a group should be a few times that.
_TOKENS = {"cpu": 2048, "cuda": 16384}


class LoadedEncoder:
    """A step's model, which runs in the step's precision and within the memory that there is."""

    def __init__(self, step: Step, device: str) -> None:
        self._step = step
        self._model = _load(step, device)
        self._halving = Halving(step.pretrained.name)
        # In fp16 the weights themselves are cast, which spares autocast's kernels.
        precision = "fp32" if step.precision == "fp16" else step.precision
        self._arithmetic = Arithmetic(precision, self._model.transformers_model.base_model)

    def _run(
        self, batch: Sequence[Texts], read: Callable[[dict[str, Any]], Any], prompt: str | None = None
    ) -> list[Output]:
        """`read` turns the model's output for a group of inputs into a value for each."""
        attention = sdpa_kernel(_ATTENTION_WITHOUT_CUDNN) if self._step.precision == "fp16" else nullcontext()
        with torch.inference_mode(), attention, self._arithmetic.in_force():
            return self._halving.run(partial(self._in_groups, read, prompt), batch)

    def _in_groups(
        self, read: Callable[[dict[str, Any]], Any], prompt: str | None, batch: Sequence[Texts]
    ) -> list[Output]:
        from sentence_transformers.util import batch_to_device

        outputs: dict[int, Output] = {}
        device, limit = self._model.device, self._model.max_seq_length
        with closing(tokenised_groups(self._model, batch, prompt)) as groups:
            for group in groups:
                values = read(self._model(batch_to_device(dict(group.tokens), device)))
                for row, length, value in zip(group.rows, group.lengths, values, strict=True):
                    outputs[row] = Output(value, "trimmed" if length > limit else "")
        return [outputs[row] for row in range(len(batch))]


class Encoder(LoadedEncoder):
    """Gives each text its embedding or, as a cross-encoder, each pair its score."""

    def __call__(self, batch: Sequence[Texts]) -> list[Output]:
        default = self._model.prompts.get(self._model.default_prompt_name)  # as in its own `encode` or `predict`
        return self._run(batch, self._read, default if self._step.prefix is None else self._step.prefix)

    def _read(self, output: dict[str, Any]) -> np.ndarray:
        if self._step.kind == "embedding":
            vector_BH = output["sentence_embedding"][:, : self._model.truncate_dim]
            return check_finite(self._step, vector_BH.float().cpu().numpy())
        logit_B = output["scores"].flatten().float().cpu()
        check_finite(self._step, logit_B.numpy())  # the sigmoid would hide an overflow
        return logit_B.sigmoid().numpy()  # under the model's own activation, the scale would differ between models


class TokenStates(LoadedEncoder):
    """Gives each text its embedding (H,) and its tokens' states (layers, T, H), all of length 1."""

    def __init__(self, step: Step, device: str) -> None:
        super().__init__(step, device)
        self._model.transformers_model.config.output_hidden_states = True
        tokenizer = self._model.tokenizer
        self._markers = torch.tensor(sorted(set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}), device=device)
        # A space at the prefix's end goes into the text's first token.
        prefix = tokenizer((step.prefix or "").rstrip(), add_special_tokens=False)["input_ids"]
        self._prefix_length = len([token for token in prefix if token not in self._markers])

    def __call__(self, batch: Sequence[Texts]) -> list[Output]:
        return self._run(batch, self._read, self._step.prefix)

    def _read(self, output: dict[str, Any]) -> list[tuple[np.ndarray, np.ndarray]]:
        states = output.get("all_layer_embeddings")
        inner = [states[0], states[inner_layer(len(states) - 1)]] if states else []
        vector_BH = normalize(output["sentence_embedding"].float(), dim=1).cpu()
        state_BLTH = normalize(torch.stack([*inner, output["token_embeddings"]], dim=1).float(), dim=3).cpu()
        real_BT = output["attention_mask"].bool()
        word_BT = real_BT & ~torch.isin(output["input_ids"], self._markers)
        word_BT &= word_BT.cumsum(dim=1) > self._prefix_length  # or the prefix would match itself in every pair
        kept_BT = torch.where(word_BT.any(dim=1, keepdim=True), word_BT, real_BT).cpu()  # a text may have no token
        return [
            (vector_H.numpy(), state_LTH[:, kept_T].numpy())
            for vector_H, state_LTH, kept_T in zip(vector_BH, state_BLTH, kept_BT, strict=True)
        ]


def _load(step: Step, device: str) -> Any:
    from sentence_transformers import CrossEncoder, SentenceTransformer  # slow, and an NLI model needs none of it

    pretrained, dtype = step.pretrained, torch.float16 if step.precision == "fp16" else torch.float32
    if step.role == "cross_encoder":
        config = load_config(pretrained.name, **pretrained.load_arguments)
        # A plain encoder would load too, under a random head.
        has_head = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
        if not has_head or config.num_labels != 1:
            raise InputError(
                f"{pretrained.name} is not a cross-encoder that gives one score for a pair. "
                "Set pretrained.cross_encoder to one, such as cross-encoder/stsb-roberta-large."
            )
    kind = CrossEncoder if step.role == "cross_encoder" else SentenceTransformer
    model = load_sentence_model(kind, pretrained.name, device=device, dtype=dtype, **pretrained.load_arguments)
    if step.int8:
        from paraphrase.features.ctranslate2_models import run_in_int8

        run_in_int8(model.transformers_model.base_model, pretrained)
    return model.eval()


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
