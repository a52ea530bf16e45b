"""Trains an ordering model (section 4.5): its epochs for the shared loop, and its loss for the shared step."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple, Self, cast

import numpy as np
import torch

from coherence.augment import (
    EpochExamples,
    Example,
    RewrittenDocuments,
    Weights,
    documents_per_epoch,
    examples_per_epoch,
    planned_steps,
)
from coherence.custom import CustomLoss, Loss
from coherence.evaluation import Bulk, Evaluation, ShuffledDocuments, evaluate_shuffled, shuffle_documents
from coherence.listmle import chance_loss, listmle, order_loss
from coherence.network import MarkerModel
from coherence.orderer import Orderer
from coherence.pair_head import PairScores
from coherence.rivals.rival import Rival, Shown
from coherence.settings import (
    METHOD_VERSION,
    NO_CODE,
    CustomCode,
    TrainSettings,
    TrialConfig,
)
from corpora.user_code import is_code
from corpora.values import Document
from encoder_kit import devices, layouts, loop
from encoder_kit.batches import Batch, Layout, Shape, Shapes, lay_out
from encoder_kit.checkpoint import Checkpoints, Epoch
from encoder_kit.loop import OnStep
from encoder_kit.optimizer import Objective, Wording, WordLookup
from encoder_kit.optimizer import Optimizer as _Optimizer
from encoder_kit.precision import InferencePrecision
from encoder_kit.tokens import TokenizedDocuments, Tokens, tokenize

_WORDING = Wording(
    example="document",
    if_too_long="lower network.max_tokens",
    if_diverged="Lower train.learning_rate",
    if_fp16_diverged="set train.precision to bf16 or fp32",
)
_LISTMLE_WEIGHT = 0.3  # beside the pair head's loss


@dataclass(frozen=True)
class TrialData:
    """A trial's tokenised splits. Every training document has two sentences or more."""

    train: TokenizedDocuments
    dev: ShuffledDocuments
    test: ShuffledDocuments | None = None
    texts: Sequence[Sequence[str]] = ()  # the sentences of `train`, which only `augment.custom` needs
    weights: Weights = ()

    @classmethod
    def of(
        cls, model: Orderer, train: Sequence[Document], dev: Sequence[Document], test: Sequence[Document] = ()
    ) -> Self:
        texts = [document.sentences for document in train]
        held_out = shuffle_documents(model, dev), shuffle_documents(model, test) if test else None
        return cls(tokenize(model.tokenizer, texts), *held_out, texts)


class Listener(NamedTuple):
    """What hears of a training as it goes."""

    on_progress: Callable[[int, int], None] = lambda done, total: None  # in steps, to the end or the pause
    on_step: OnStep = lambda *_: None
    on_epoch: Callable[[Epoch], None] = lambda epoch: None  # not again for those that a checkpoint holds
    on_note: Callable[[str], None] = lambda note: None  # such as that a GPU's fast path was given up


NOBODY = Listener()


@dataclass(frozen=True)
class Outcome:
    history: tuple[Epoch, ...]
    best_epoch: int  # from 1; 0 without training
    steps: int
    train_seconds: float  # training steps only, summed across resumes
    forward_path: str  # "packed", "stock", "graphed", or "eager: " and why graphs were given up
    precision: str
    shortened: int  # training documents over the model's capacity
    notes: tuple[str, ...]
    dev: Evaluation | None  # the best epoch's, unless that came before a resume or was not in fp32


def train(
    model: Orderer, data: TrialData, config: TrialConfig, checkpoints: Checkpoints, listener: Listener = NOBODY
) -> Outcome:
    """Trains `model` on its device, and leaves it with the weights of its best epoch.

    The network's settings are those that `model` was built with. To resume, pass a model built as the first one was.
    """
    settings, code = config.settings.train, config.code
    assert bool(config.settings.augment.custom) == bool(code.augment), "a user's augmentation comes with its code"
    assert not data.weights or sum(count for count, _ in data.weights) == len(data.train)
    precision = devices.precision_on(model.device, settings.precision)
    if settings.max_epochs == 0:
        return Outcome((), 0, 0, 0.0, model.forward_path, precision, shortened=0, notes=(), dev=None)
    notes: list[str] = []
    advice = _advice_at_chance(model.network.readout)

    def on_note(text: str) -> None:
        notes.append(text)
        listener.on_note(text)

    def on_epoch(epoch: Epoch) -> None:
        listener.on_epoch(epoch)
        if epoch.at_chance:
            listener.on_note(f"the loss stayed at chance in epoch {epoch.epoch}. {advice}")

    optimizer = Optimizer(model, data.train, settings, precision, code=code, graphs=config.cuda_graphs, on_note=on_note)
    validated_in = "fp32" if config.exact or not devices.is_gpu(model.device) else precision
    bulk = Bulk(model, cast(InferencePrecision, validated_in), listener.on_note)
    plan = _OrderingPlan(model, data, config, precision, bulk)
    progress, best_dev = loop.train(
        optimizer,
        plan,
        checkpoints,
        seed=config.seed,
        on_progress=listener.on_progress,
        on_epoch=on_epoch,
        on_step=listener.on_step,
    )
    if model.network.intruder_head and progress.micro_batch == 1:
        notes.append("The intruder head learns nothing from a batch of one document, so don't rely on `intruder`.")
    return Outcome(
        history=tuple(progress.history),
        best_epoch=loop.best_epoch([epoch.dev[plan.primary_metric] for epoch in progress.history]),
        steps=progress.step,
        train_seconds=progress.seconds,
        forward_path=optimizer.forward_path,
        precision=precision,
        shortened=int((data.train.joint_lengths() > model.capacity).sum()),
        notes=(*notes, *loop.notes(optimizer, progress, advice)),
        dev=best_dev if validated_in == "fp32" else None,
    )


class _OrderingPlan:
    """The epochs of an ordering trial, as a `loop.TrainingPlan`."""

    primary_metric = "acc"

    def __init__(self, model: Orderer, data: TrialData, config: TrialConfig, precision: str, bulk: Bulk) -> None:
        self._model, self._data, self._precision, self._bulk = model, data, precision, bulk
        self._settings, self._seed, self._code = config.settings, config.seed, config.code
        self._documents = documents_per_epoch(len(data.train), data.weights)
        self.total_steps = planned_steps(self._documents, self._settings)

    def epoch_size(self, epoch: int) -> int:
        return examples_per_epoch(self._documents, self._settings.augment)

    def batches(self, epoch: int) -> Callable[[int], Sequence[Example]]:
        model, data, augment = self._model, self._data, self._code.augment
        examples = EpochExamples(
            data.train,
            self._settings.augment,
            model.capacity,
            seed=self._seed,
            epoch=epoch,
            weights=data.weights,
            rewritten=RewrittenDocuments(augment, data.texts, model.tokenizer) if augment else None,
        )
        return partial(examples.batch, size=self._settings.train.batch_size)

    def learning_rate(self, step: int) -> float:
        train = self._settings.train
        return loop.learning_rate(step, self.total_steps, train.learning_rate, train.warmup, train.schedule_power)

    def validate(self) -> Evaluation:
        return self._bulk.run(lambda: evaluate_shuffled(self._model, self._data.dev, self._settings.evaluate))

    def should_stop(self, scores: Sequence[float]) -> bool:
        return loop.is_out_of_patience(scores, self._settings.train.patience, self._settings.train.min_gain)

    def fingerprint(self) -> str:
        data = self._data
        # As floats, because 100 and 100.0 are one setting.
        values = [float(value) if isinstance(value, int) else value for value in self._fingerprint_settings()]
        values += [*self._code.digests.items(), *((count, float(weight)) for count, weight in data.weights)]
        shapes = [tuple(weight.shape) for weight in self._model.parameters()]
        described = (METHOD_VERSION, self._seed, self._precision, values, shapes, data.dev.shuffles)
        return loop.fingerprint(described, [*vars(data.train).values(), *vars(data.dev.shown).values()])

    def _fingerprint_settings(self) -> list[object]:
        """Returns the settings in use, so that a new one leaves a stored checkpoint's hash alone while it is off."""
        train = replace(self._settings.train, precision="auto")
        model = self._model
        settings = replace(self._settings, method=model.method, network=model.network, rival=model.rival, train=train)
        in_use = settings.in_use()
        del in_use["evaluate"]  # it has no bearing on the weights
        values = []
        for section in ("network", "augment", "train"):
            # The code's digest stands for `loss` and `custom`. Stored hashes have `max_steps` even where it is off.
            names = {*in_use.pop(section), "max_steps"} - {"loss", "custom"}
            values += [value for name, value in asdict(getattr(settings, section)).items() if name in names]
        return [*values, *in_use.items()]


def _advice_at_chance(readout: str) -> str:
    if readout == "marker":
        return "The marker readout starts on a long plateau: train for more epochs, or set network.readout=mean."
    return "Try more data or epochs, or another train.learning_rate; and check that documents are in order."


class Optimizer(_Optimizer[Example]):
    """Trains `model`, which is on its device, on examples from `corpus`. Call `publish` before using the model."""

    def __init__(
        self,
        model: Orderer,
        corpus: TokenizedDocuments,
        settings: TrainSettings,
        precision: str,
        *,
        code: CustomCode = NO_CODE,
        graphs: bool = True,
        on_note: Callable[[str], object] = lambda note: None,
    ) -> None:
        assert is_code(settings.loss) == (code.loss is not None), "a user's loss comes with its code"
        self._frozen = _lower_weights(model, settings.frozen_layers, on_note) if settings.frozen_layers else []
        for weight in self._frozen:
            weight.requires_grad_(False)
        super().__init__(objective_of(model, corpus, code), settings, precision, graphs=graphs, on_note=on_note)

    def close(self) -> None:
        super().close()
        for weight in self._frozen:
            weight.requires_grad_(True)


def _lower_weights(model: Orderer, share: float, on_note: Callable[[str], object]) -> list[torch.Tensor]:
    """Returns the weights of this share of the layers and of all below them, where the backward pass then ends."""
    embeddings, *layers = layouts.lower_parts(model.encoder, share)
    if not layers:
        on_note("train.frozen_layers covers no whole layer of this encoder, so only its embeddings are frozen.")
    parts = [embeddings, *layers, *([] if model.segments is None else [model.segments])]
    return [weight for part in parts for weight in part.parameters() if weight.requires_grad]


def objective_of(model: Orderer, corpus: TokenizedDocuments, code: CustomCode) -> Objective[Example]:
    return RivalObjective(model, corpus, code) if isinstance(model, Rival) else JointObjective(model, corpus, code)


class _OrderingObjective(Objective[Example]):
    def __init__(self, model: Orderer, corpus: TokenizedDocuments, code: CustomCode) -> None:
        self.model, self.forward_path, self._corpus = model, model.forward_path, corpus
        # A loss over the whole vocabulary can stay above that of a random order while the orders are all right.
        self.knows_chance = not code.loss and not model.rival.whole_vocabulary
        # A user's augmentation may bring any token, and a softmax over the vocabulary moves them all.
        trains_all_tokens = bool(code.augment) or model.rival.whole_vocabulary
        self._trains_seen_tokens = model.encoder.get_input_embeddings().weight.requires_grad and not trains_all_tokens
        suspects = "".join(f", or check {part.name}" for part in (code.loss, code.head) if part)
        self.wording = replace(_WORDING, if_diverged=_WORDING.if_diverged + suspects)

    def is_head(self, name: str) -> bool:
        return name.partition(".")[0] in self.model.head

    def is_probe(self, name: str) -> bool:
        return name.startswith("intruder_head.")

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def buffers(self) -> dict[str, torch.Tensor]:
        head = self.model.own_head
        return {} if head is None else dict(head.named_buffers("own_head"))


class JointObjective(_OrderingObjective):
    """The objective of `marker`: each document is one sequence, and the loss is on the scores of its sentences."""

    def __init__(self, model: Orderer, corpus: TokenizedDocuments, code: CustomCode) -> None:
        super().__init__(model, corpus, code)
        self._loss: Loss = CustomLoss(code.loss) if code.loss else listmle
        self._special = model.tokenizer.cls_token_id, model.tokenizer.sep_token_id
        self.is_static = devices.is_gpu(model.device) and model.forward_path == "packed"
        self._shapes = Shapes(corpus, model.capacity, rewritten=code.augment is not None) if self.is_static else None

    def lay_out(self, examples: Sequence[Example], most: int) -> tuple[Shape | None, Layout]:
        documents = [example.sentences for example in examples]
        shape = None if self._shapes is None else self._shapes.fitting(documents, most)
        layout = lay_out(documents, *self._special, shape)
        layout = with_gold(layout, [example.shown for example in examples], shape)
        other_B = _others([example.document for example in examples], len(layout.arrays["gold_BN"]))
        return shape, replace(layout, arrays={**layout.arrays, "other_B": other_B})

    def summed_loss(
        self, layout: Layout, tensors: dict[str, torch.Tensor], words: WordLookup | None, half: torch.dtype | None
    ) -> torch.Tensor:
        batch = layout.batch(tensors)
        return summed_loss(self.model, batch, tensors["gold_BN"], words, half, self._loss, tensors["other_B"])

    def seen_tokens(self) -> tuple[Tokens, list[int]] | None:
        return (self._corpus.tokens, list(self._special)) if self._trains_seen_tokens else None

    def chance_loss(self, examples: Sequence[Example]) -> float:
        return sum(chance_loss(len(example.shown)) for example in examples)


def _others(documents: Sequence[int], rows: int) -> np.ndarray:
    """Returns, for each row of a batch, the next row that holds another document, or -1."""
    other_B = np.full(rows, -1, np.int64)
    for row, document in enumerate(documents):
        following = (place % len(documents) for place in range(row + 1, row + len(documents)))
        other_B[row] = next((place for place in following if documents[place] != document), -1)
    return other_B


def with_gold(layout: Layout, shuffles: Sequence[Sequence[int]], shape: Shape | None) -> Layout:
    """Returns the layout with `gold_BN`: each document's indices into S in gold order, padded with -1."""
    documents = len(shuffles) if shape is None else shape.documents
    gold_BN = np.full((documents, max(layout.sentence_counts)), -1, np.int64)
    for gold_N, start, shown in zip(gold_BN, layout.arrays["sentence_starts"], shuffles, strict=False):
        gold_N[: len(shown)] = start + np.argsort(shown)
    return replace(layout, arrays={**layout.arrays, "gold_BN": gold_BN})


def summed_loss(
    model: MarkerModel,
    batch: Batch,
    gold_BN: torch.Tensor,
    words: WordLookup | None,
    half: torch.dtype | None,
    loss: Loss = listmle,
    other_B: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns the loss of the batch's documents. One that is all padding costs nothing.

    With `other_B`, it also has the gradient of an intruder head's loss. Its value stays that of the order alone.
    """
    index_BN, real_BN = gold_BN.clamp(min=0), gold_BN >= 0
    with devices.autocast(model.device, half):
        encoded = model(batch, words)
    total = _loss_of_orders(*model.scores_at(encoded, batch, index_BN, real_BN), real_BN, loss)
    if (head := model.intruder_head) is None or other_B is None:
        return total
    of_intruders = head.loss(head.read(encoded.word_TE, encoded.alone_TH, batch, index_BN, real_BN), other_B)
    return total + (of_intruders - of_intruders.detach())


def _loss_of_orders(
    score_BN: torch.Tensor, pairs: PairScores | None, real_BN: torch.Tensor, loss: Loss
) -> torch.Tensor:
    if pairs is None:
        return loss(score_BN, real_BN).sum()
    if loss is not listmle:
        # The scalar scores have little say in the order, so a loss that is under study gets the precedences.
        return (order_loss(pairs, real_BN.sum(1)).sum() + loss(pairs.leads(real_BN), real_BN).sum()) / 2
    scalar = loss(score_BN, real_BN).sum()
    # As a weighted mean, so that chance costs the same under either head.
    return (order_loss(pairs, real_BN.sum(1)).sum() + _LISTMLE_WEIGHT * scalar) / (1 + _LISTMLE_WEIGHT)


class RivalObjective(_OrderingObjective):
    """A rival's objective, whose steps run eagerly. Of too many sentences it keeps the first shown, a random few."""

    model: Rival

    def lay_out(self, examples: Sequence[Example], most: int) -> tuple[None, Layout]:
        kept = self.model.most_sentences
        layout = self.model.lay_out([example.sentences[:kept] for example in examples])
        gold_BN = np.tile(np.arange(layout.arrays["real_BN"].shape[1], dtype=np.int64), (len(examples), 1))
        for gold_N, shown in zip(gold_BN, (example.shown[:kept] for example in examples), strict=True):
            gold_N[: len(shown)] = np.argsort(shown)
        return None, replace(layout, arrays={**layout.arrays, "gold_BN": gold_BN})

    def summed_loss(
        self, layout: Layout, tensors: dict[str, torch.Tensor], words: WordLookup | None, half: torch.dtype | None
    ) -> torch.Tensor:
        with devices.autocast(self.model.device, half):
            return self.model.losses(Shown.of(layout, tensors, words), tensors["gold_BN"]).sum()

    def seen_tokens(self) -> tuple[Tokens, list[int]] | None:
        return (self._corpus.tokens, list(self.model.tokenizer.all_special_ids)) if self._trains_seen_tokens else None

    def chance_loss(self, examples: Sequence[Example]) -> float:
        return sum(self.model.chance_loss(min(len(one.shown), self.model.most_sentences)) for one in examples)
