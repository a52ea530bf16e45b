"""Tiny random encoders with real tokenizers, made without a network, and documents that they learn in seconds."""

import random
import string
from pathlib import Path
from typing import Any

from corpora.values import Document

PACKED_FAMILIES = ("bert", "roberta", "xlm-r", "distilbert", "modernbert")
STOCK_FAMILIES = ("mpnet", "electra", "albert")

_STAGES = ("dawn", "morning", "noon", "afternoon", "evening", "night")
_NOUNS = ("cat", "dog", "fox", "owl", "hen", "cow", "bee", "ant", "elk", "yak", "ram", "eel")
_VERBS = ("runs", "sleeps", "eats", "sings", "waits", "hides", "swims", "jumps")
_WORDS = (*_STAGES, *_NOUNS, *_VERBS, "the", "at", "and")
_CHARACTERS = string.ascii_letters + string.digits + string.punctuation


def learnable_documents(count: int, seed: int) -> list[Document]:
    """Documents of 3 to 5 sentences, each of which names a time of day. The gold order is that of the day.

    One or two epochs over 100 of them at a learning rate of 3e-3 are enough for a tiny encoder.
    """
    rng = random.Random(seed)

    def sentence(stage: str) -> str:
        verbs = " and ".join(rng.sample(_VERBS, rng.randint(1, 2)))
        return f"the {rng.choice(_NOUNS)} {verbs} at {stage} ."

    def sentences() -> tuple[str, ...]:
        return tuple(sentence(_STAGES[i]) for i in sorted(rng.sample(range(len(_STAGES)), rng.randint(3, 5))))

    return [Document(f"{seed}-{number}", sentences()) for number in range(count)]


def tiny_encoder(folder: str | Path, family: str = "bert", *, dropout: float = 0.1, positions: int = 128) -> Path:
    """Write a two-layer encoder that takes `positions` tokens into `folder`. Its weights are the same every time."""
    # Imported here, so that tests which only need documents don't wait for them.
    import torch
    import transformers

    tokenizer = _tokenizer(family)
    sizes: dict[str, Any] = {
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": positions + (2 if family in ("roberta", "xlm-r", "mpnet") else 0),
    }
    if family == "distilbert":
        sizes |= {"hidden_dim": 64, "dropout": dropout, "attention_dropout": dropout}
    elif family == "bart":
        sizes |= {"decoder_layers": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
        sizes |= {"dropout": dropout, "attention_dropout": dropout, "init_std": 0.1}
    elif family == "modernbert":
        sizes |= dict.fromkeys(("embedding_dropout", "mlp_dropout", "attention_dropout"), dropout)
        sizes |= dict.fromkeys(("cls_token_id", "bos_token_id"), tokenizer.cls_token_id)
        sizes |= dict.fromkeys(("sep_token_id", "eos_token_id"), tokenizer.sep_token_id)
        # The last layer sees all, as in the published models. The window is shorter than any document of the tests.
        sizes |= {"intermediate_size": 48, "local_attention": 8, "layer_types": ["sliding_attention", "full_attention"]}
    else:
        sizes |= {"intermediate_size": 64, "hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    if family in ("roberta", "xlm-r"):
        sizes["type_vocab_size"] = 1
    if family in ("electra", "albert"):
        sizes["embedding_size"] = 16
    config = transformers.AutoConfig.for_model("xlm-roberta" if family == "xlm-r" else family, **sizes)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def _tokenizer(family: str) -> Any:
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    def numbered(tokens: list[str]) -> dict[str, int]:
        return {token: number for number, token in enumerate(dict.fromkeys(tokens))}

    angled = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family in ("roberta", "bart"):
        spelled = [prefix + word for prefix in ("Ġ", "") for word in _WORDS]
        merges = list(dict.fromkeys((word[:end], word[end]) for word in spelled for end in range(1, len(word))))
        vocab = numbered([*angled, *sorted(ByteLevel.alphabet()), *(left + right for left, right in merges)])
        return transformers.RobertaTokenizer(vocab=vocab, merges=merges)
    if family == "xlm-r":
        pieces = [*(f"▁{word}" for word in _WORDS), "▁", *_CHARACTERS]
        return transformers.XLMRobertaTokenizer(vocab=[(t, 0.0) for t in angled] + [(p, -5.0) for p in pieces])

    pieces = [*_WORDS, *_CHARACTERS, *(f"##{character}" for character in _CHARACTERS)]
    if family == "mpnet":
        return transformers.MPNetTokenizer(vocab=numbered([*angled, "[UNK]", *pieces]))
    kind = transformers.DistilBertTokenizer if family == "distilbert" else transformers.BertTokenizer
    return kind(vocab=numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]), do_lower_case=False)
