"""The words that some encoders want before every text, as e5 wants `query: `."""

from corpora.pretrained import Pretrained, read_optional_config


def encoder_prefix(encoder: Pretrained, given: str | None = None) -> str | None:
    """A step's `prefix`: the one given, or else the default prompt in the encoder's config, or else its query prompt.

    It is None where there is none, and "" only where that turns a default prompt off.
    """
    config = read_optional_config(encoder, "config_sentence_transformers.json")
    prompts = config.get("prompts") or {}
    default = prompts.get(config.get("default_prompt_name"))
    if given is None:
        return default or prompts.get("query") or None
    return given if given or default else None
