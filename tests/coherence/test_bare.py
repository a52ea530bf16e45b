"""A saved model that is read without transformers."""

import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from coherence.loading import load
from coherence.saved import read_record, write_record
from encoder_kit.bare import BareEncoder

TEXTS = [
    ["the cat runs at dawn .", "The OWL  sings at nóon!", "a [SEP] <s> </s> [MASK] <mask> 猫", ""],
    ["the fox hides and waits " * 40, "the hen eats at night ."],
]


def answers(model):
    return [(model.best_orders(sentences, 2), model.score(sentences)) for sentences in TEXTS]


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-r", "distilbert", "modernbert", "mpnet"])
def test_it_answers_as_the_model_of_transformers_does(new_model, tmp_path, family):
    model = new_model(family, head="pairs", match_tokens=True)
    model.save(tmp_path)
    bare = load(tmp_path, bare=True)
    if isinstance(bare.encoder, BareEncoder):
        assert bare.show(TEXTS).tokens.tokens.tolist() == model.show(TEXTS).tokens.tokens.tolist()
    else:
        assert family in ("modernbert", "mpnet")
    assert answers(bare) == answers(load(tmp_path))


def test_so_does_an_ensemble(new_model, tmp_path):
    new_model().joined_by([new_model(seed=1)]).save(tmp_path)
    assert answers(load(tmp_path, bare=True)) == answers(load(tmp_path))


def test_norms_may_have_the_names_of_the_first_bert_models(new_model, tmp_path):
    model, file = new_model(), tmp_path / "model.safetensors"
    model.save(tmp_path)
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    renamed = {name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): name for name in weights}
    save_file({new: weights[old] for new, old in renamed.items()}, file)
    write_record(tmp_path, read_record(tmp_path))
    assert answers(load(tmp_path, bare=True)) == answers(load(tmp_path))


def test_the_command_orders_a_document_without_importing_transformers_or_ray(new_model, tmp_path):
    new_model(head="pairs", match_tokens=True).save(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "jobs", "order", tmp_path]
    text = "\n".join(TEXTS[0][:2])
    done = subprocess.run(command, input=text, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert '"order": [' in done.stdout and "torch" in modules
    assert not modules & {"transformers", "torch._dynamo", "ray", "mlflow", "sklearn"}
