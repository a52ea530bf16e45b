import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import coherence
from coherence.loading import build
from coherence.settings import NetworkSettings
from corpora.errors import InputError
from encoder_kit.tokens import tokenize
from tests.tiny_encoders import PACKED_FAMILIES, STOCK_FAMILIES


@pytest.fixture
def folder(encoder_folder, tmp_path):
    return shutil.copytree(encoder_folder(), tmp_path / "encoder")


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def assert_refused(folder, message):
    with pytest.raises(InputError, match=message):
        build(str(folder), NetworkSettings(), seed=0)


@pytest.mark.parametrize("family", PACKED_FAMILIES + STOCK_FAMILIES)
def test_the_encoder_is_used_up_to_its_last_position(new_model, family):
    model = new_model(family)
    assert model.capacity == 128
    assert sorted(model.order(["a " * 200, "b " * 100, "c " * 7 + "d"])) == [0, 1, 2]
    assert sorted(model.order(["a " * 200, "b " * 9])) == [0, 1]


@pytest.mark.parametrize("family", ["roberta", "xlm-r", "distilbert"])
def test_the_added_segment_embedding_starts_as_a_no_op(new_model, family):
    added, without = new_model(family), new_model(family, segment_embedding=False)
    assert added.segments is not None and without.segments is None
    batch = added.collate([tokenize(added.tokenizer, [["the cat", "the dog"]]).sentences(0)])
    assert torch.equal(added(batch).states, without(batch).states)


def test_the_seed_alone_sets_the_head(new_model):
    state = torch.get_rng_state()
    first, again, other = (new_model(seed=seed).perceptron[0].weight for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_half_precision_checkpoint_with_a_pretraining_head_is_built_in_fp32(folder):
    transformers.BertForMaskedLM.from_pretrained(folder).half().save_pretrained(folder)
    assert {weight.dtype for weight in build(str(folder), NetworkSettings(), seed=0).parameters()} == {torch.float32}


@pytest.mark.parametrize(("kind", "options"), [("gpt2", {}), ("bart", {}), ("t5", {}), ("bert", {"is_decoder": True})])
def test_a_model_that_is_no_encoder_is_refused(tmp_path, kind, options):
    transformers.AutoConfig.for_model(kind, **options).save_pretrained(tmp_path)
    assert_refused(tmp_path, "not a BERT-like encoder")


def test_an_unknown_encoder_is_refused(tmp_path):
    assert_refused(tmp_path / "absent", "absent")
    assert_refused("nobody/nothing", "nobody/nothing")


def test_a_tokenizer_without_a_marker_is_refused(folder):
    edit_json(folder / "tokenizer_config.json", cls_token=None, tokenizer_class="TokenizersBackend")
    assert_refused(folder, "no cls_token")


def test_a_folder_without_a_tokenizer_is_refused(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()
    assert_refused(folder, "tokenizer")


def test_missing_misshapen_and_unreadable_weights_are_refused(folder):
    file, name = folder / "model.safetensors", "encoder.layer.1.output.dense.weight"
    weights = {key: weight.clone() for key, weight in load_file(file).items() if key != name}
    save_file(weights, file)
    assert_refused(folder, name)
    save_file(weights | {name: torch.zeros(2, 2)}, file)
    assert_refused(folder, name)
    file.write_bytes(file.read_bytes()[:500])
    assert_refused(folder, "Can't read the weights")


def test_a_saved_model_needs_nothing_from_where_it_came(folder, tmp_path):
    model = build(str(folder), NetworkSettings(readout="marker", hidden_size=8, max_tokens=30), seed=3)
    model.save(tmp_path / "saved")
    weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    shutil.rmtree(folder)
    loaded = coherence.load((tmp_path / "saved").rename(tmp_path / "moved here"))
    assert loaded.network == model.network
    torch.testing.assert_close(dict(loaded.state_dict()), weights, atol=0, rtol=0)


def test_loading_says_what_is_wrong(new_model, tmp_path):
    with pytest.raises(InputError, match="not a saved ordering model"):
        coherence.load(tmp_path)
    new_model().save(tmp_path)
    with pytest.raises(InputError, match="no device cuda:99"):
        coherence.load(tmp_path, "cuda:99")
    edit_json(tmp_path / "ordering.json", network={"hidden_size": 5})
    with pytest.raises(InputError, match="doesn't fit"):
        coherence.load(tmp_path)
    edit_json(tmp_path / "ordering.json", format=99)
    with pytest.raises(InputError, match="format 99"):
        coherence.load(tmp_path)
