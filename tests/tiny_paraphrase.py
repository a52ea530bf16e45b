"""Tiny pretrained models with real architectures and tokenizers, built locally, and pairs to run them on."""

import io
import json
import random
import string
from pathlib import Path

import sentencepiece
import torch
import transformers

from corpora.values import Pair
from paraphrase.features.extractor import ROLE_OF
from paraphrase.settings import PretrainedNames

_TEXT = "el la un gato perro casa sopa come bebe mira cocina grande rojo dulce hoy ayer agua pan queso mole taco fuego"
WORDS = _TEXT.split()
POSITIONS = 64
FEATURES = [feature for feature, role in ROLE_OF.items() if role != "nli"]  # those of `build_models`


def make_pairs(count: int = 60, seed: int = 0) -> list[Pair]:
    """Every third pair is a paraphrase: its first sentence with two words swapped. First sentences recur."""
    chance = random.Random(seed)
    firsts = [chance.sample(WORDS, chance.randint(4, 8)) for _ in range(max(count // 3, 1))]
    pairs = []
    for row in range(count):
        first, label = firsts[row // 3 % len(firsts)], int(row % 3 == 0)
        second = [first[1], first[0], *first[2:]] if label else chance.sample(WORDS, chance.randint(4, 8))
        pairs.append(Pair(str(row), " ".join(first) + ".", " ".join(second) + ".", label))
    return pairs


def build_models(folder: Path) -> PretrainedNames:
    """All four models. `.model_dump()` of the result is a spec's `pretrained`."""
    return PretrainedNames(
        translator=str(build_marian(folder / "marian")),
        source_encoder=str(build_encoder(folder / "source", seed=1)),
        english_encoder=str(build_encoder(folder / "english", seed=2)),
        cross_encoder=str(build_cross_encoder(folder / "cross")),
    )


def build_encoder(folder: Path, seed: int = 0) -> Path:
    """A BERT, which sentence-transformers pools by the mean."""
    return _bert(folder, transformers.BertModel, seed)


def build_cross_encoder(folder: Path, seed: int = 0) -> Path:
    """Saved with no activation, so that a caller who sets none gets logits."""
    activation = {"activation_fn": "torch.nn.modules.linear.Identity"}
    kind = transformers.BertForSequenceClassification
    return _bert(folder, kind, seed, num_labels=1, sentence_transformers=activation)


def build_nli(folder: Path) -> Path:
    labels = {0: "contradiction", 1: "ENTAILMENT", 2: "neutral"}
    return _bert(folder, transformers.BertForSequenceClassification, 0, id2label=labels)


def build_marian(folder: Path, behaviour: str = "sound", beams: int = 1) -> Path:
    """A translator whose output is nonsense that depends on the source. `behaviour`: sound, empty, looping or plain."""
    spm = _sentencepiece(folder, "source.spm")
    (folder / "target.spm").write_bytes(spm.read_bytes())
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(spm))
    vocabulary = {pieces.id_to_piece(index): index for index in range(len(pieces))}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    tokenizer = transformers.MarianTokenizer(
        str(spm), str(folder / "target.spm"), str(folder / "vocab.json"), source_lang="es", target_lang="en"
    )
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.MarianConfig(
        vocab_size=len(vocabulary),
        d_model=16,
        max_position_embeddings=POSITIONS,
        init_std=0.5,
        forced_eos_token_id=1,
        **_TOKEN_IDS,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
    )
    torch.manual_seed(0)
    return _save_translator(folder, transformers.MarianMTModel(config), tokenizer, behaviour, beams)


def build_opus_like(folder: Path, beams: int = 1, zero_start: bool = True) -> Path:
    """A Marian laid out as the opus-mt models are: the last token is padding and the start, embedded as zeros."""
    vocabulary = json.loads((build_marian(folder) / "vocab.json").read_text())
    pieces = [piece for piece in vocabulary if piece != "<pad>"] + ["<pad>"]
    (folder / "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    transformers.MarianTokenizer(*files, source_lang="es", target_lang="en").save_pretrained(folder)
    pad = len(pieces) - 1
    tokens = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0, "forced_eos_token_id": 0}
    torch.manual_seed(0)
    model = transformers.MarianMTModel(transformers.MarianConfig.from_pretrained(folder, **tokens))
    model.get_input_embeddings().weight.data[pad] = 0 if zero_start else torch.randn(16)
    model.final_logits_bias[0, 0] = 3  # so that some translations end before their cap
    model.generation_config = transformers.GenerationConfig(
        num_beams=beams, bad_words_ids=[[pad]], renormalize_logits=True, max_length=POSITIONS, **tokens
    )
    model.save_pretrained(folder)
    return folder


def build_t5(folder: Path, behaviour: str = "sound", beams: int = 1) -> Path:
    """As `build_marian`."""
    _sentencepiece(folder, "spiece.model")
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0)
    config = transformers.T5Config(
        vocab_size=len(tokenizer), d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2, **_TOKEN_IDS
    )
    config.initializer_factor = 3.0
    torch.manual_seed(0)
    return _save_translator(folder, transformers.T5ForConditionalGeneration(config), tokenizer, behaviour, beams)


_TOKEN_IDS = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}


def _bert(folder: Path, kind: type, seed: int, **settings: object) -> Path:
    letters = string.ascii_lowercase
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS, *letters, *(f"##{c}" for c in letters)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=POSITIONS).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=POSITIONS,
        initializer_range=0.2,
        **settings,
    )
    torch.manual_seed(seed)
    model = kind(config)
    # Words alone then decide an embedding, so the pairs of `make_pairs` can be learnt.
    model.base_model.embeddings.position_embeddings.weight.data *= 0.1
    model.save_pretrained(folder)
    return folder


def _sentencepiece(folder: Path, name: str) -> Path:
    model = io.BytesIO()
    chance = random.Random(0)
    lines = [" ".join(chance.sample(WORDS, 6)) + "." for _ in range(200)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*lines, "Translate Spanish to English: French, ¿que?"]),
        model_writer=model,
        vocab_size=80,
        hard_vocab_limit=False,
        character_coverage=1.0,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(model.getvalue())
    return folder / name


def _save_translator(folder: Path, model, tokenizer, behaviour: str, beams: int) -> Path:
    """Random weights never stop by themselves, so the model's own generation settings give it its behaviour."""
    words = [index for piece, index in tokenizer.get_vocab().items() if piece.startswith("▁") and piece[1:] in WORDS]
    others = [index for index in range(model.config.vocab_size) if index not in words]
    settings = {
        "sound": {
            "suppress_tokens": [index for index in others if index != 1],
            "min_length": 4,
            "no_repeat_ngram_size": 1,
            "sequence_bias": [[[1], 1000.0]],
        },
        "empty": {"sequence_bias": [[[1], 1000.0]]},
        "looping": {"suppress_tokens": others},
        "plain": {},
    }[behaviour]
    model.generation_config = transformers.GenerationConfig(num_beams=beams, **_TOKEN_IDS, **settings)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def by_one_word(count=120, seed=0):
    """The stack's features see how texts differ, and not the word that both have and that decides the label."""
    chance, pairs = random.Random(seed), []
    for row in range(count):
        word, words = ("el", "la")[row % 2], chance.sample(WORDS[2:], 4)
        pairs.append(Pair(str(row), " ".join([word, *words[:3]]), " ".join([word, *words[1:]]), row % 2))
    return pairs
