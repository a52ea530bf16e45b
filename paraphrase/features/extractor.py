"""Which pretrained models a set of features needs, pinned to their revisions."""

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from corpora.errors import InputError
from corpora.pretrained import Pretrained, resolve
from paraphrase.features.engines import encoder_obstacle, translator_obstacle
from paraphrase.features.steps import Step
from paraphrase.settings import PretrainedNames, Role, TranslationSettings

Feature = Literal["english_concat", "source_concat", "english_cosine", "source_cosine", "cross_encoder", "alignment"]

ROLE_OF: dict[Feature, Role] = {
    "english_concat": "english_encoder",
    "source_concat": "source_encoder",
    "english_cosine": "english_encoder",
    "source_cosine": "source_encoder",
    "cross_encoder": "cross_encoder",
    "alignment": "source_encoder",
}
READS_ENGLISH: tuple[Role, ...] = ("english_encoder", "cross_encoder")

_ORDER: tuple[Role, ...] = ("source_encoder", "translator", "english_encoder", "cross_encoder")
_PROMPTED = ("t5", "mt5", "umt5")
_LANGUAGES = {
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


@dataclass(frozen=True)
class Extractor:
    """Features, and the steps that make them in the order in which they run."""

    features: tuple[Feature, ...]
    steps: tuple[Step, ...]

    def only(self, features: Iterable[Feature]) -> "Extractor":
        """The part that makes some of the features."""
        wanted = tuple(dict.fromkeys(features))
        assert set(wanted) <= set(self.features)
        return Extractor(wanted, tuple(step for step in self.steps if (step.role, step.aligns) in _needs(wanted)))

    def moved_to(self, device: str, on_note: Callable[[str], object]) -> "Extractor":
        """For a saved model: on a GPU, transformers takes over from CTranslate2, as it would have in training there."""
        steps = []
        for step in self.steps:
            if device != "cpu" and step.translation and step.translation.engine == "ctranslate2" and not step.int8:
                on_note(f"On {device}, {step.pretrained.name} runs on transformers. In training it ran on CTranslate2.")
                step = replace(step, translation=step.translation.model_copy(update={"engine": "transformers"}))
            steps.append(step)
        return Extractor(self.features, tuple(steps))

    @property
    def pretrained(self) -> dict[Role, Pretrained]:
        return {step.role: step.pretrained for step in self.steps}

    @property
    def translation(self) -> TranslationSettings | None:
        """The settings in force, prefix included, or None if nothing is translated."""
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
    """Looks up the models that `features` need, and no others. Reads their configuration but no weights."""
    wanted = tuple(dict.fromkeys(features))
    steps = []
    for role, aligns in _needs(wanted):
        if role == "translator" and translation.source_language == "en":
            continue
        try:
            pretrained = find(getattr(names, role))
        except InputError as error:
            raise InputError(f"pretrained.{role}: {error}") from error
        settings, int8 = None, role in compute.int8
        Step(role, pretrained, int8=int8).check_device(compute.device)
        if role == "translator":
            settings = _with_prefix(pretrained, translation)
            obstacle = _engine_obstacle(pretrained, translation, compute)
            if obstacle and translation.engine == "auto":
                on_note(f"{pretrained.name} runs on transformers and not on the faster CTranslate2: {obstacle}.")
            settings = settings.model_copy(update={"engine": "transformers" if obstacle else "ctranslate2"})
        elif int8 and (obstacle := encoder_obstacle(_read_json(pretrained, "config.json"))):
            raise InputError(f"The {role} {pretrained.name} can't run in int8: {obstacle}.")
        steps.append(Step(role, pretrained, settings, int8, aligns))
    return Extractor(wanted, tuple(steps))


def _needs(features: Iterable[Feature]) -> list[tuple[Role, bool]]:
    """Each step's role, and whether it aligns."""
    needs = {(ROLE_OF[feature], feature == "alignment") for feature in features}
    if any(role in READS_ENGLISH for role, _ in needs):
        needs.add(("translator", False))
    return sorted(needs, key=lambda need: (_ORDER.index(need[0]), need[1]))


def _engine_obstacle(translator: Pretrained, settings: TranslationSettings, compute: Compute) -> str | None:
    """Why transformers is to translate, or None for CTranslate2. Raises if that was asked for and can't be had."""
    asked = "int8" if "translator" in compute.int8 else "translation.engine" * (settings.engine == "ctranslate2")
    file = "generation_config.json"
    generation = _read_json(translator, file) if _has_file(translator, file) else None
    obstacle = translator_obstacle(_read_json(translator, "config.json"), generation)
    if settings.engine == "transformers":
        obstacle = "translation.engine is transformers"
    if asked and obstacle:
        raise InputError(f"{asked} asks for CTranslate2, which can't run {translator.name}: {obstacle}.")
    if asked or obstacle:
        return obstacle
    if compute.device != "cpu":
        return "CTranslate2 is built for one CUDA version, which need not be torch's"
    if compute.exact and (settings.beams or (generation or {}).get("num_beams") or 1) > 1:
        return "recipe paper keeps its beam search, and CTranslate2's can end on another translation"
    return None


def _has_file(model: Pretrained, file: str) -> bool:
    """False only if the model is known to lack it, so that a fault of the network never changes the engine."""
    if model.folder:
        return Path(model.name, file).is_file()
    from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache

    with suppress(OSError, ValueError):
        hf_hub_download(model.name, file, revision=model.revision)
    return try_to_load_from_cache(model.name, file, revision=model.revision) is not _CACHED_NO_EXIST


def _with_prefix(translator: Pretrained, settings: TranslationSettings) -> TranslationSettings:
    family, language = _read_json(translator, "config.json").get("model_type"), settings.source_language
    if family == "marian":
        # Models for several languages give a group's name here, and newer ones a three-letter code.
        reads = _read_json(translator, "tokenizer_config.json").get("source_lang") or ""
        if len(reads) == len(language) == 2 and reads != language:
            raise InputError(
                f"{translator.name} translates from '{reads}', but translation.source_language is '{language}'. "
                "Change that or pretrained.translator."
            )
        return settings.model_copy(update={"prefix": settings.prefix or ""})
    if family not in _PROMPTED:
        raise InputError(f"pretrained.translator must be a Marian or T5 model, and {translator.name} is '{family}'.")
    if settings.prefix is not None:
        return settings
    if language not in _LANGUAGES:
        raise InputError(
            f"{translator.name} needs an instruction, and there is no default for the language '{language}'. "
            "Set translation.prefix, such as 'Translate Spanish to English: '."
        )
    return settings.model_copy(update={"prefix": f"Translate {_LANGUAGES[language]} to English: "})


def _read_json(model: Pretrained, file: str) -> dict[str, Any]:
    try:
        if model.folder:
            return dict(json.loads(Path(model.name, file).read_bytes()))
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(model.name, file, revision=model.revision)
        return dict(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} of {model.name}: {error}") from error
