"""Which models CTranslate2 can run as transformers would, told from their configuration. Imports neither."""

from collections.abc import Mapping
from typing import Any

from corpora.errors import InputError
from corpora.pretrained import Pretrained, known_to_lack, read_config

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


def generation_config(translator: Pretrained) -> dict[str, Any] | None:
    """None only if the model is known to lack it, so that a fault of the network never changes the engine."""
    try:
        return read_config(translator, "generation_config.json")
    except InputError:
        if known_to_lack(translator, "generation_config.json"):
            return None
        raise


def translator_obstacle(config: Mapping[str, Any], generation: Mapping[str, Any] | None) -> str | None:
    """Why CTranslate2 can't run this Marian or T5 model, if it can't."""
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


def encoder_obstacle(config: Mapping[str, Any]) -> str | None:
    kind = config.get("model_type")
    return None if kind in _ENCODERS else f"its architecture, {kind}, is none of {', '.join(_ENCODERS)}"
