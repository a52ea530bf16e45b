"""Decides which pretrained models a set of features needs, at which revisions, on which engines, in what precision."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from corpora.errors import InputError
from corpora.pretrained import Pretrained, known_to_lack, read_config, read_optional_config, resolve
from encoder_kit.precision import InferencePrecision
from paraphrase.features.steps import CustomStep, Step
from paraphrase.settings import (
    LARGE_ENCODER,
    NLI_ROLES,
    SMALL_ENCODER,
    Precision,
    PretrainedNames,
    Role,
    TranslationSettings,
)

Feature = Literal[
    "english_concat",
    "source_concat",
    "english_cosine",
    "source_cosine",
    "cross_encoder",
    "alignment",
    "entailment",
    "veto",
]
ROLE_OF: dict[Feature, Role] = {
    "english_concat": "english_encoder",
    "source_concat": "source_encoder",
    "english_cosine": "english_encoder",
    "source_cosine": "source_encoder",
    "cross_encoder": "cross_encoder",
    "alignment": "source_encoder",
    "entailment": "nli",
    "veto": "nli",
}
READS_ENGLISH: tuple[Role, ...] = ("english_encoder", "cross_encoder")
_ORDER: tuple[Role, ...] = ("source_encoder", "translator", "english_encoder", "cross_encoder", *NLI_ROLES)
PROMPTED = ("t5", "mt5", "umt5")
LANGUAGES = {
    "ca": "Catalan",
    "cs": "Czech",
    "de": "German",
    "es": "Spanish",
    "fi": "Finnish",
    "fr": "French",
    "it": "Italian",
    "nl": "Dutch",
    "pl": "Polish",
    "pt": "Portuguese",
    "ro": "Romanian",
    "ru": "Russian",
    "sv": "Swedish",
    "tr": "Turkish",
}


# What CTranslate2 can run
_ENCODERS = ("bert", "roberta", "xlm-roberta", "distilbert")
_ACTIVATIONS = ("relu", "gelu", "gelu_new", "swish", "silu")
# Generation settings that we pass on, that we override under either engine, or that change no greedy output.
_UNDERSTOOD = {
    *("num_beams", "length_penalty"),
    *("do_sample", "max_length", "max_new_tokens", "forced_eos_token_id"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("early_stopping", "renormalize_logits", "use_cache", "output_attentions", "output_hidden_states"),
    *("transformers_version", "_from_model_config"),
}

# Their alignments in fp16 leave the stack's cross-validated F1 within 0.003: see benchmarks/half_features.py.
_MEASURED = (SMALL_ENCODER, LARGE_ENCODER)
_NOT_LOWERED = ("translation", "entailment")  # to fp16 or int8
ON_GPUS: tuple[InferencePrecision, ...] = ("fp16", "tf32")  # besides fp32, from the least exact
IN_TRIALS: tuple[InferencePrecision, ...] = (*ON_GPUS, "bf16")


@dataclass(frozen=True)
class Extractor:
    """Features, and the steps that make them in the order in which they run."""

    features: tuple[Feature, ...]
    steps: tuple[Step, ...]
    custom: tuple[CustomStep, ...] = ()  # a user's features
    as_typed: bool = False  # for a model of format 6 or before, which reads capitals as they are

    def only(self, features: Iterable[Feature], *, custom: bool = True) -> "Extractor":
        """Returns the part that makes these features. `custom` keeps the user's features, and a stack's veto."""
        wanted = tuple(dict.fromkeys(features))
        if custom and "alignment" in wanted and "veto" in self.features and "veto" not in wanted:
            wanted += ("veto",)
        assert set(wanted) <= set(self.features)
        steps = tuple(step for step in self.steps if (step.role, step.aligns) in _needs(wanted))
        return Extractor(wanted, steps, self.custom if custom else (), self.as_typed)

    def without_veto(self) -> "Extractor":
        others = [feature for feature in self.features if feature != "veto"]
        return replace(self.only(others, custom=False), custom=self.custom)

    def moved_to(self, device: str, on_note: Callable[[str], object]) -> "Extractor":
        """Returns a saved model's extractor for `device`. On a GPU, transformers replaces CTranslate2."""
        steps = []
        for step in self.steps:
            if device != "cpu" and step.translation and step.translation.engine == "ctranslate2" and not step.int8:
                on_note(f"On {device}, {step.pretrained.name} runs on transformers. In training it ran on CTranslate2.")
                step = replace(step, translation=step.translation.model_copy(update={"engine": "transformers"}))
            steps.append(step)
        return replace(self, steps=tuple(steps))

    @property
    def pretrained(self) -> dict[str, Pretrained]:
        return {step.role: step.pretrained for step in self.steps}

    @property
    def translation(self) -> TranslationSettings | None:
        """Returns the settings in force, prefix included, or None if nothing is translated."""
        return next((step.translation for step in self.steps if step.translation), None)


@dataclass(frozen=True)
class Compute:
    """What decides the engines, besides the models themselves."""

    device: str = "cpu"
    int8: Collection[Role] = ()
    exact: bool = False  # whether the translations must be those of transformers


_ON_A_CPU = Compute()


def resolve_extractor(
    features: Iterable[Feature],
    names: PretrainedNames,
    translation: TranslationSettings,
    find: Callable[[str], Pretrained] = resolve,
    compute: Compute = _ON_A_CPU,
    on_note: Callable[[str], object] = lambda note: None,
) -> Extractor:
    """Returns the extractor of `features`. It looks up only their models, and reads configs but no weights."""
    wanted = tuple(dict.fromkeys(features))
    steps = []
    for role, aligns in _needs(wanted):
        if (role == "translator" and translation.source_language == "en") or getattr(names, role) is None:
            continue
        try:
            pretrained = find(getattr(names, role))
        except InputError as error:
            raise InputError(f"pretrained.{role}: {error}") from error
        if role == "translator":
            steps.append(translator_step(pretrained, translation, compute, on_note))
            continue
        step = Step(role, pretrained, int8=role in compute.int8, aligns=aligns)
        step.check_device(compute.device)
        if step.int8 and (obstacle := _encoder_obstacle(read_config(pretrained))):
            raise InputError(f"The {role} {pretrained.name} can't run in int8: {obstacle}.")
        if role in NLI_ROLES:
            nli_labels(pretrained)  # another kind of model is refused now
        if role in ("source_encoder", "english_encoder"):
            given = names.source_prefix if role == "source_encoder" else names.english_prefix
            step = replace(step, prefix=encoder_prefix(pretrained, given))
        steps.append(step)
    return Extractor(wanted, tuple(steps))


def translator_step(
    translator: Pretrained, settings: TranslationSettings, compute: Compute, on_note: Callable[[str], object]
) -> Step:
    """Returns the translator's step, with its prefix and its engine decided."""
    step = Step("translator", translator, int8="translator" in compute.int8)
    step.check_device(compute.device)
    prefix, engine = _prefix(translator, settings), _engine(translator, settings, compute, on_note)
    return replace(step, translation=settings.model_copy(update={"prefix": prefix, "engine": engine}))


def nli_labels(model: Pretrained) -> list[int]:
    """Returns the outputs that mean entailment and contradiction. Of two, the other stands for contradiction."""
    names = {int(place): name for place, name in (read_config(model).get("id2label") or {}).items()}
    entails, contradicts = (
        [place for place in names if names[place].lower().startswith(kind)] for kind in ("entail", "contra")
    )
    if len(names) == 2:
        contradicts = [place for place in names if place not in entails]
    if len(entails) != 1 or len(contradicts) != 1:
        labels = f"its labels are {', '.join(names.values())}" if names else "it has no labels"
        raise InputError(f"{model.name} is no NLI model, with labels for entailment and contradiction: {labels}.")
    return entails + contradicts


def _needs(features: Collection[Feature]) -> list[tuple[Role, bool]]:
    """Returns the role of each step that the features need, and whether it aligns."""
    needs = {(ROLE_OF[feature], feature == "alignment") for feature in features}
    if any(role in READS_ENGLISH for role, _ in needs):
        needs.add(("translator", False))
    if "entailment" in features:  # the cosine settles texts that are far apart
        needs |= {("source_encoder", False), ("second_nli", False)}
    return sorted(needs, key=lambda need: (_ORDER.index(need[0]), need[1]))


def _engine(
    translator: Pretrained, settings: TranslationSettings, compute: Compute, on_note: Callable[[str], object]
) -> Literal["ctranslate2", "transformers"]:
    """Returns CTranslate2 where it was asked for, or can serve and suits the run. Raises if it can't as asked."""
    generation = _generation_config(translator)
    obstacle = _translator_obstacle(read_config(translator), generation)
    if settings.engine == "transformers":
        obstacle = "translation.engine is transformers"
    if "translator" in compute.int8 or settings.engine == "ctranslate2":
        if obstacle:
            asking = "int8" if "translator" in compute.int8 else "translation.engine"
            raise InputError(f"{asking} asks for CTranslate2, which can't run {translator.name}: {obstacle}.")
        return "ctranslate2"
    if obstacle:
        reason = obstacle
    elif compute.device != "cpu":
        reason = "CTranslate2 is built for one CUDA version, which need not be torch's"
    elif compute.exact and (settings.beams or (generation or {}).get("num_beams") or 1) > 1:
        reason = "recipe paper keeps its beam search, and CTranslate2's can end on another translation"
    else:
        return "ctranslate2"
    if settings.engine == "auto":
        on_note(f"{translator.name} runs on transformers and not on the faster CTranslate2: {reason}.")
    return "transformers"


def _prefix(translator: Pretrained, settings: TranslationSettings) -> str:
    family, language = read_config(translator).get("model_type"), settings.source_language
    if family == "marian":
        # Models for several languages give a group's name here, and newer ones a three-letter code.
        reads = read_config(translator, "tokenizer_config.json").get("source_lang") or ""
        if len(reads) == len(language) == 2 and reads != language:
            raise InputError(
                f"{translator.name} translates from '{reads}', but translation.source_language is '{language}'. "
                "Change that or pretrained.translator."
            )
        return settings.prefix or ""
    if family not in PROMPTED:
        raise InputError(f"pretrained.translator must be a Marian or T5 model, and {translator.name} is '{family}'.")
    if settings.prefix is not None:
        return settings.prefix
    if language not in LANGUAGES:
        raise InputError(
            f"{translator.name} needs an instruction, and there is no default for the language '{language}'. "
            "Set translation.prefix, such as 'Translate Spanish to English: '."
        )
    return f"Translate {LANGUAGES[language]} to English: "


def encoder_prefix(encoder: Pretrained, given: str | None = None) -> str | None:
    """Returns a step's `prefix`: the one given, or else the encoder's default prompt, or else its query prompt.

    It is None where there is none, and "" only where that turns a default prompt off.
    """
    config = read_optional_config(encoder, "config_sentence_transformers.json")
    prompts = config.get("prompts") or {}
    default = prompts.get(config.get("default_prompt_name"))
    if given is None:
        return default or prompts.get("query") or None
    return given if given or default else None


def _generation_config(translator: Pretrained) -> dict[str, Any] | None:
    """Returns None only if the model is known to have none, so that a network fault never changes the engine."""
    try:
        return read_config(translator, "generation_config.json")
    except InputError:
        if known_to_lack(translator, "generation_config.json"):
            return None
        raise


def _translator_obstacle(config: Mapping[str, Any], generation: Mapping[str, Any] | None) -> str | None:
    """Returns why CTranslate2 can't run this Marian or T5 model, or None if it can."""
    if generation is None:
        return "it has no generation_config.json"
    unknown = {key for key, value in generation.items() if key not in _UNDERSTOOD and value is not None}
    if config["model_type"] == "marian":
        # The converter drops the last row as padding, which is also what Marian's own bad_words_ids forbid.
        last = config.get("vocab_size", 0) - 1
        if not config.get("pad_token_id") == config.get("decoder_start_token_id") == last:
            return "its padding token is not both the decoder's start and the last of its vocabulary"
        if not config.get("share_encoder_decoder_embeddings", True):
            return "it has a vocabulary for each language"
        if config.get("activation_function", "gelu") not in _ACTIVATIONS:
            return f"its activation is {config['activation_function']}"
        if generation.get("bad_words_ids") == [[last]]:
            unknown.remove("bad_words_ids")
    return f"it generates with {', '.join(sorted(unknown))}" if unknown else None


def _encoder_obstacle(config: Mapping[str, Any]) -> str | None:
    kind = config.get("model_type")
    return None if kind in _ENCODERS else f"its architecture, {kind}, is none of {', '.join(_ENCODERS)}"


def in_precision(extractor: Extractor, precision: Precision, device: str) -> Extractor:
    if precision == "fp16" and device == "cpu":
        raise InputError("precision=fp16 needs a GPU, and these features would run on a CPU. Set precision=auto.")
    if precision == "fp32":
        return extractor
    if device == "cpu":
        return _with_precisions(extractor, lambda step: "bf16" if step.kind == "entailment" else step.precision)
    return _with_precisions(extractor, lambda step: "fp16" if _is_half(step, precision) else "tf32")


def with_encoders_in(extractor: Extractor, precision: InferencePrecision) -> Extractor:
    return _with_precisions(extractor, lambda step: step.precision if step.kind in _NOT_LOWERED else precision)


def _with_precisions(extractor: Extractor, precision_of: Callable[[Step], InferencePrecision]) -> Extractor:
    steps = (replace(step, precision=precision_of(step)) if step.runs_on_torch else step for step in extractor.steps)
    return replace(extractor, steps=tuple(steps))


def _is_half(step: Step, precision: Precision) -> bool:
    if precision == "fp16":
        # T5 and mDeBERTa overflow, and one changed token changes the rest of a translation.
        return step.kind not in _NOT_LOWERED
    return step.aligns and step.pretrained.name in _MEASURED
