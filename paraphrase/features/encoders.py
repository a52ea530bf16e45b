"""Runs the pretrained encoders: sentence embeddings, cross-encoder scores, entailment and token alignments.

An input that is longer than the model reads is flagged as trimmed. In shapes, L counts the layers that are read.
transformers is imported only where it is needed, as that takes seconds and the default encoder does without it.
"""

import json
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import normalize

from corpora.errors import InputError, SentlabError
from corpora.pretrained import config_path
from encoder_kit import devices, forward
from encoder_kit.bare import BareEncoder
from encoder_kit.batches import lay_out
from encoder_kit.inference import Arithmetic
from encoder_kit.loading import allow_padding, load_config, load_sentence_model, load_tokenizer, load_weights, quiet
from paraphrase.features.extractor import nli_labels
from paraphrase.features.steps import Flag, Model, Output, Step, Texts
from paraphrase.settings import SMALL_ENCODER

_CPU_TOKENS = 512  # enough for matrix products at full speed
_GPU_TOKENS = 16384  # with padding; the aligner keeps every layer's states
_COUNTED_AT_ONCE = 1024  # inputs: a GPU waits while the first of them have their tokens counted
# With padding. DeBERTa projects 512 positions for each group, so on a CPU too a group should be a few times that.
_NLI_TOKENS = {"cpu": 2048, "cuda": 16384}
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # as CTranslate2 says it, and torch on a CPU
# Left to itself, torch takes cuDNN's for half precision on recent GPUs, and that makes a plan for each new shape.
_ATTENTION_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_KEPT_BYTES = 2**28  # of texts' states: a text that is in many pairs is then encoded once
_WORST = 3  # tokens
_PACKED_FILES = ("config.json", "sentence_bert_config.json", "tokenizer.json", "model.safetensors")

_Input = TypeVar("_Input")
_Output = TypeVar("_Output")


class Halving:
    """Halves a model's batch whenever memory runs out, and keeps to the size that fitted."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._size: int | None = None

    def run(self, compute: Callable[[Sequence[_Input]], list[_Output]], batch: Sequence[_Input]) -> list[_Output]:
        outputs: list[_Output] = []
        while part := batch[len(outputs) :][: self._size]:
            try:
                outputs += compute(part)
                continue
            except (MemoryError, RuntimeError) as error:
                if not _is_out_of_memory(error):
                    raise
                if len(part) == 1:
                    raise SentlabError(
                        f"{self._model_name} ran out of memory on a single input. "
                        "Give it a larger share of the GPU or the machine, or shorten the longest texts."
                    ) from error
            self._size = (len(part) + 1) // 2
            devices.free_memory()  # only out here has the exception let go of the failed pass's tensors
        return outputs


def _is_out_of_memory(error: Exception) -> bool:
    has_own_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return has_own_type or any(words in str(error) for words in _OUT_OF_MEMORY)


class Group(NamedTuple):
    rows: np.ndarray  # places in the batch
    lengths: np.ndarray  # in tokens, before any trimming
    tokens: dict[str, Any]  # the model's input, on the CPU


def groups_for_a_cpu(model: Any, batch: Sequence[Texts], prompt: str | None) -> Generator[Group, None, None]:
    """Yields small groups of like length. A batch is even in characters but not in tokens, so these pad less."""
    lengths = _count_tokens(model, batch, prompt)
    for rows in _split_for_a_cpu(np.argsort(lengths, kind="stable"), lengths.sum()):
        yield Group(rows, lengths[rows], _tokenise(model, batch, rows, prompt))


def groups_for_a_gpu(model: Any, batch: Sequence[Texts], prompt: str | None) -> Generator[Group, None, None]:
    """Yields groups that fill a budget of tokens, and makes the next in a thread while the caller runs this one.

    The caller must leave the model's tokenizer alone until the generator is closed.
    """
    groups = _groups_within_budget(model, batch, prompt)
    with ThreadPoolExecutor(1, "tokeniser") as thread:
        coming = thread.submit(next, groups, None)
        while (group := coming.result()) is not None:
            coming = thread.submit(next, groups, None)
            yield group


def _split_for_a_cpu(rows: np.ndarray, tokens: int) -> list[np.ndarray]:
    return np.array_split(rows, np.clip(tokens // _CPU_TOKENS, 1, len(rows)))


def within_budget(lengths: np.ndarray, budget: int) -> list[np.ndarray]:
    """Returns indices into `lengths`, longest first, in groups of at most `budget` tokens once they are padded.

    An input that is longer than the budget goes alone.
    """
    order = np.argsort(-lengths, kind="stable")
    groups, start = [], 0
    while start < len(order):
        size = max(1, budget // max(1, lengths[order[start]]))
        groups.append(order[start : start + size])
        start += size
    return groups


def _groups_within_budget(model: Any, batch: Sequence[Texts], prompt: str | None) -> Iterator[Group]:
    by_characters = np.argsort([-sum(map(len, texts)) for texts in batch], kind="stable")
    for start in range(0, len(batch), _COUNTED_AT_ONCE):
        counted = by_characters[start : start + _COUNTED_AT_ONCE]
        lengths = _count_tokens(model, [batch[row] for row in counted], prompt)
        for places in within_budget(np.minimum(lengths, model.max_seq_length), _GPU_TOKENS):
            rows = counted[places]
            yield Group(rows, lengths[places], _tokenise(model, batch, rows, prompt))


def _count_tokens(model: Any, batch: Sequence[Texts], prompt: str | None) -> np.ndarray:
    columns = [list(column) for column in zip(*batch, strict=True)]
    columns[0] = [(prompt or "") + text for text in columns[0]]
    return np.array(list(map(len, model.tokenizer(*columns, truncation=False, verbose=False)["input_ids"])))


def _tokenise(model: Any, batch: Sequence[Texts], rows: np.ndarray, prompt: str | None) -> dict[str, Any]:
    chosen = [batch[row] for row in rows]
    return model.preprocess([texts[0] if len(texts) == 1 else texts for texts in chosen], prompt=prompt)


def _check_finite(step: Step, values: np.ndarray) -> np.ndarray:
    if np.isfinite(values).all():
        return values
    problem = f"{step.pretrained.name} gave values that are not finite"
    if step.precision == "fp16":
        raise InputError(
            f"{problem} in fp16, whose range is too small for some models. "
            "Set precision=fp32 in a spec, or pass --precision fp32 to predict or mine."
        )
    raise InputError(f"{problem}. Its weights may be damaged.")


class _SentenceModel:
    """A sentence-transformers model, which runs in the step's precision and within the memory that there is."""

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
        """Returns an output for each input. `read` turns the model's output for a group into a value for each."""
        attention = sdpa_kernel(_ATTENTION_WITHOUT_CUDNN) if self._step.precision == "fp16" else nullcontext()
        with torch.inference_mode(), attention, self._arithmetic.in_force():
            return self._halving.run(partial(self._in_groups, read, prompt), batch)

    def _in_groups(
        self, read: Callable[[dict[str, Any]], Any], prompt: str | None, batch: Sequence[Texts]
    ) -> list[Output]:
        from sentence_transformers.util import batch_to_device

        outputs: dict[int, Output] = {}
        device, limit = self._model.device, self._model.max_seq_length
        make_groups = groups_for_a_cpu if device.type == "cpu" else groups_for_a_gpu
        with closing(make_groups(self._model, batch, prompt)) as groups:
            for group in groups:
                values = read(self._model(batch_to_device(dict(group.tokens), device)))
                for row, length, value in zip(group.rows, group.lengths, values, strict=True):
                    outputs[row] = Output(value, "trimmed" if length > limit else "")
        return [outputs[row] for row in range(len(batch))]


class Encoder(_SentenceModel):
    """Gives each text its embedding or, as a cross-encoder, each pair its score."""

    def __call__(self, batch: Sequence[Texts]) -> list[Output]:
        default = self._model.prompts.get(self._model.default_prompt_name)  # as in its own `encode` or `predict`
        return self._run(batch, self._read, default if self._step.prefix is None else self._step.prefix)

    def _read(self, output: dict[str, Any]) -> np.ndarray:
        if self._step.kind == "embedding":
            vector_BH = output["sentence_embedding"][:, : self._model.truncate_dim]
            return _check_finite(self._step, vector_BH.float().cpu().numpy())
        logit_B = output["scores"].flatten().float().cpu()
        _check_finite(self._step, logit_B.numpy())  # the sigmoid would hide an overflow
        return logit_B.sigmoid().numpy()  # under the model's own activation, the scale would differ between models


class TokenStates(_SentenceModel):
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
        inner = [states[0], states[_inner_layer(len(states) - 1)]] if states else []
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
        from transformers import AutoModelForSequenceClassification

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
            for rows in within_budget(np.minimum(lengths, self._limit), _NLI_TOKENS[self._model.device.type]):
                values[rows] = self._halving.run(self._probabilities, [batch[row] for row in rows])
        return [
            Output(value, "trimmed" if length > self._limit else "")
            for value, length in zip(values, lengths, strict=True)
        ]

    def _probabilities(self, group: Sequence[Texts]) -> list[np.ndarray]:
        tokens = self._tokenise(group, truncation=True, max_length=self._limit, padding=True, return_tensors="pt")
        logit_BL = self._model(**tokens.to(self._model.device)).logits.float().cpu()
        _check_finite(self._step, logit_BL.numpy())
        return list(logit_BL.softmax(dim=1)[:, self._labels].numpy())

    def _tokenise(self, batch: Sequence[Texts], **options: Any) -> Any:
        premises, hypotheses = map(list, zip(*batch, strict=True))
        return self._tokenizer(premises, hypotheses, **options)


def packed_folder(step: Step) -> Path | None:
    """Returns the default encoder's folder, if the step can run on `PackedStates` and the files are downloaded.

    Of that encoder we know that it pools by the mean, and that transformers takes its tokenizer.json as it is.
    """
    if step.pretrained.name != SMALL_ENCODER or step.kind not in ("alignment", "embedding") or step.prefix:
        return None
    folder = config_path(step.pretrained).parent
    return folder if all((folder / name).is_file() for name in _PACKED_FILES) else None


@lru_cache(maxsize=1)  # the alignment, mining's embeddings and the check for unreadable pairs share its loading
def packed_tokenizer(folder: Path) -> Tokenizer:
    _, sentence_config, file, _ = (folder / name for name in _PACKED_FILES)
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    tokenizer.enable_truncation(json.loads(sentence_config.read_bytes())["max_seq_length"])
    return tokenizer


class PackedStates:
    """Answers as `TokenStates` or `Encoder` does, on a CPU, with no padding and without importing transformers."""

    def __init__(self, step: Step, folder: Path) -> None:
        config, _, _, weights = (folder / name for name in _PACKED_FILES)
        self._encoder = BareEncoder(SimpleNamespace(**json.loads(config.read_bytes())), load_file(weights)).eval()
        self._tokenizer = packed_tokenizer(folder)
        added, unknown = self._tokenizer.get_added_tokens_decoder(), ("<unk>", "[UNK]")
        self._markers = [number for number, token in added.items() if token.special and token.content not in unknown]
        self._arithmetic, self._halving = Arithmetic(step.precision, self._encoder), Halving(step.pretrained.name)
        self._step = step
        self._inner_TH: list[torch.Tensor] = []
        blocks = self._encoder.blocks
        for module in (self._encoder.embeddings, blocks[_inner_layer(len(blocks)) - 1].get_submodule("output_norm")):
            module.register_forward_hook(lambda _, __, state: self._inner_TH.append(state.flatten(end_dim=-2)))

    def __call__(self, batch: Sequence[Texts]) -> list[Output]:
        found = self._tokenizer.encode_batch_fast([text for (text,) in batch])
        texts, values = [np.array(one.ids) for one in found], []
        with torch.inference_mode(), self._arithmetic.in_force():
            for rows in _split_for_a_cpu(np.arange(len(texts)), sum(map(len, texts))):
                values += self._halving.run(self._states, [texts[row] for row in rows])
        return [Output(value, "trimmed" if one.overflowing else "") for value, one in zip(values, found, strict=True)]

    def _states(self, texts: Sequence[np.ndarray]) -> list[Any]:
        layout = lay_out([[token_T[1:-1]] for token_T in texts], texts[0][0], texts[0][-1])
        batch = layout.batch(layout.split(torch.from_numpy(layout.flat())))
        self._inner_TH.clear()
        word_TE = self._encoder.get_input_embeddings()(batch.token_T)
        last_TH = forward.packed(self._encoder, word_TE, batch, markers_only=False).float()
        vector_BH = torch.stack([text_TH.mean(dim=0) for text_TH in last_TH.split(layout.token_counts)])
        if not self._step.aligns:
            return list(_check_finite(self._step, vector_BH.numpy()))
        states = normalize(torch.stack([*self._inner_TH, last_TH]).float(), dim=2).split(layout.token_counts, dim=1)
        words = [~np.isin(token_T, self._markers) for token_T in texts]
        return [
            (vector_H.numpy(), state_LTH.numpy()[:, word_T | ~word_T.any()])  # a text may have no token
            for vector_H, state_LTH, word_T in zip(normalize(vector_BH, dim=1), states, words, strict=True)
        ]


def _inner_layer(layers: int) -> int:
    """Returns the layer, counted from 1, at which tokens are aligned besides the embeddings and the last."""
    return round(0.75 * layers)


class _Text(NamedTuple):
    vector_H: np.ndarray  # of the whole text; this and the states have length 1
    state_LTH: np.ndarray
    trimmed: bool


class Aligner:
    """Gives a pair the cosine of its sentence embeddings, followed by `align` at each layer.

    The layers are the embeddings, the one three quarters up, and the last. CTranslate2 gives only the last.
    """

    def __init__(self, step: Step, token_states: Model) -> None:
        self._step, self._states = step, token_states
        self._kept: OrderedDict[str, _Text] = OrderedDict()
        self._kept_bytes = 0

    def __call__(self, pairs: Sequence[Texts]) -> list[Output]:
        texts = list(dict.fromkeys(text for pair in pairs for text in pair))
        if new := [(text,) for text in texts if text not in self._kept]:
            for (text,), output in zip(new, self._states(new), strict=True):
                vector_H, state_LTH = output.value
                self._kept[text] = _Text(vector_H, state_LTH, bool(output.flag))
                self._kept_bytes += state_LTH.nbytes
        outputs = [self._compare(self._kept[first], self._kept[second]) for first, second in pairs]
        for text in texts:
            self._kept.move_to_end(text)
        while self._kept_bytes > _KEPT_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1].state_LTH.nbytes
        return outputs

    def _compare(self, first: _Text, second: _Text) -> Output:
        similarity_LTT = first.state_LTH @ second.state_LTH.transpose(0, 2, 1)
        values = [first.vector_H @ second.vector_H, *(value for layer in similarity_LTT for value in align(layer))]
        flag: Flag = "trimmed" if first.trimmed or second.trimmed else ""
        return Output(_check_finite(self._step, np.array(values, np.float32)), flag)


def align(similarity: np.ndarray) -> list[float]:
    """Returns eight features from the cosines of one text's tokens (rows) with the other's. A transpose changes none.

    Three are taken for each text, and given as the lesser and the greater: its tokens' mean cosine with their nearest,
    that of its worst matched tokens, and the share that are their nearest's nearest. The last two say how far these
    mutual matches have moved: the share of their pairs that cross, and of their neighbours that are parted.
    """
    nearest = similarity.argmax(axis=1)
    mutual = nearest[similarity.argmax(axis=0)[nearest] == np.arange(len(nearest))]
    count, place, rank = len(mutual), np.arange(len(mutual)), mutual.argsort().argsort()
    # On so few values, Python's sums and sorts are faster than numpy's.
    sides = [
        (fmean(best), fmean(sorted(best)[:_WORST]), count / len(best))
        for best in (similarity.max(axis=1).tolist(), similarity.max(axis=0).tolist())
    ]
    crossed = np.count_nonzero((rank[:, None] > rank) & (place[:, None] < place)) / max(count * (count - 1) / 2, 1)
    parted = np.count_nonzero(rank[1:] != rank[:-1] + 1) / max(count - 1, 1)
    return [*(value for both in zip(*sides, strict=True) for value in sorted(both)), float(crossed), float(parted)]


def load_encoder(step: Step, device: str) -> Model:
    """Returns the model of any step but a translation."""
    if step.kind == "entailment":
        with quiet():
            return Nli(step, device)
    can_pack = device == "cpu" and not step.int8 and step.precision != "fp16"
    model: Model
    if can_pack and (folder := packed_folder(step)):
        model = PackedStates(step, folder)
    else:
        with quiet(warns=True):
            model = TokenStates(step, device) if step.aligns else Encoder(step, device)
    return Aligner(step, model) if step.aligns else model
