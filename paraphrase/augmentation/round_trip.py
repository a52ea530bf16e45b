"""Rewords a text by translating it into another language and back."""

from collections.abc import Callable, Collection, Sequence

from corpora.errors import InputError
from corpora.pretrained import Pretrained, read_config
from corpora.table import normalise
from paraphrase.features.extraction import Source
from paraphrase.features.extractor import LANGUAGES, PROMPTED, Compute, translator_step
from paraphrase.features.steps import Step, Texts
from paraphrase.settings import BackTranslationSettings, TranslationSettings


def resolve_round_trip(
    translator: str,
    translation: TranslationSettings,
    back: BackTranslationSettings,
    find: Callable[[str], Pretrained],
    compute: Compute,
    on_note: Callable[[str], object],
) -> dict[str, Step]:
    """The two translators by their role, in the order of the trip. English texts take them the other way round."""
    is_english = translation.source_language == "en"
    language = back.pivot if is_english else translation.source_language
    models = []
    for key, name in (("pretrained.translator", translator), ("back_translation.translator", back.translator)):
        try:
            models.append(find(name))
        except InputError as error:
            raise InputError(f"augment.round_trip needs {key}: {error}") from error
    key = "back_translation.pivot" if is_english else "translation.source_language"
    _check_direction(models[0], "pretrained.translator", (language, "en"), key)
    _check_direction(models[1], "back_translation.translator", ("en", language), key)
    into_english = translation.model_copy(update={"source_language": language})
    from_english = translation.model_copy(
        update={"source_language": "en", "prefix": _prefix(models[1], back, language)}
    )
    steps = [
        ("translator", translator_step(models[0], into_english, compute, on_note)),
        ("back_translator", translator_step(models[1], from_english, compute, on_note)),
    ]
    return dict(reversed(steps) if is_english else steps)


def reworded(texts: Collection[str], trip: Sequence[Step], source: Source) -> dict[str, str]:
    """Leaves out a text that comes back as it was, or one of whose translations is empty or loops."""
    current = {text: text for text in texts}
    for step in trip:
        inputs: list[Texts] = [(text,) for text in dict.fromkeys(current.values())]
        outputs = source(step, inputs) if inputs else {}
        current = {text: outputs[now,].value for text, now in current.items() if not outputs[now,].flag}
    return {text: normalise(now) for text, now in current.items() if normalise(now) != normalise(text)}


def _check_direction(model: Pretrained, name: str, wanted: tuple[str, str], language_key: str) -> None:
    family = read_config(model).get("model_type")
    if family in PROMPTED:
        return
    if family != "marian":
        raise InputError(f"{name} must be a Marian or T5 model, and {model.name} is '{family}'.")
    tokenizer = read_config(model, "tokenizer_config.json")
    found = (tokenizer.get("source_lang") or "", tokenizer.get("target_lang") or "")
    # Models for several languages give a group's name here, and newer ones a three-letter code.
    if any(len(has) == len(needs) == 2 and has != needs for has, needs in zip(found, wanted, strict=True)):
        raise InputError(
            f"{model.name} translates from '{found[0]}' to '{found[1]}', but augment.round_trip needs {name} to go "
            f"from '{wanted[0]}' to '{wanted[1]}'. Change that or {language_key}."
        )


def _prefix(model: Pretrained, settings: BackTranslationSettings, language: str) -> str:
    if settings.prefix is not None or read_config(model).get("model_type") not in PROMPTED:
        return settings.prefix or ""
    if language not in LANGUAGES:
        raise InputError(
            f"{model.name} needs an instruction, and there is no default for the language '{language}'. "
            "Set back_translation.prefix, such as 'Translate English to Spanish: '."
        )
    return f"Translate English to {LANGUAGES[language]}: "
