"""A user's loss, head and augmentation."""

import math
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

import coherence
from coherence.augment import EpochExamples, RewrittenDocuments
from coherence.custom import CustomLoss, validate_augment, validate_head, validate_loss
from coherence.loading import build
from coherence.pair_head import PairHead
from coherence.settings import AugmentSettings, CustomCode, NetworkSettings, Settings, TrainSettings, TrialConfig
from coherence.training import TrialData, summed_loss, train, with_gold
from corpora.errors import InputError, Unreadable
from corpora.user_code import find_code
from encoder_kit.batches import lay_out
from encoder_kit.checkpoint import Checkpoints, DamagedCheckpoint
from encoder_kit.tokens import tokenize
from tests.coherence.fitting import DEV, FEW, assert_same_weights

HERE = Path(__file__).parent
TEXTS = [document.sentences for document in FEW]
validate_small_head = partial(validate_head, width=8, hidden_size=4)


def idea(name, folder=HERE):
    return find_code(f"ideas:{name}", [folder])


def line_of(text):
    return next(n for n, line in enumerate((HERE / "ideas.py").read_text().splitlines(), 1) if text in line)


@pytest.fixture
def with_head(encoder_folder):
    def new(name, folder=HERE, start=None):
        network = NetworkSettings(hidden_size=32, attention_dropout=None, head=f"ideas:{name}")
        return build(str(start or encoder_folder()), network, seed=0, head=idea(name, folder))

    return new


def fit(model, loss="listmle", custom=None, *, device="cpu", folder=HERE, graphs=True, weights=(), checkpoints=None):
    training = TrainSettings(learning_rate=3e-3, precision="fp32", loss=loss)
    settings = Settings(model.network, training, AugmentSettings(custom=custom))
    code = CustomCode.named_by(settings, lambda name: find_code(name, [folder]))
    data = replace(TrialData.of(model, FEW, DEV), weights=weights)
    config = TrialConfig(settings, code=code, cuda_graphs=graphs)
    return train(model.to(device), data, config, checkpoints or Checkpoints(math.inf, lambda _: None))


def losses(outcome):
    return [epoch.train_loss for epoch in outcome.history]


def loss_of(model, shuffles, **options):
    """Of the first documents, cut to the lengths of `shuffles`."""
    corpus = tokenize(model.tokenizer, TEXTS)
    shown = [[corpus.sentences(number)[gold] for gold in own] for number, own in enumerate(shuffles)]
    layout = lay_out(shown, model.tokenizer.cls_token_id, model.tokenizer.sep_token_id)
    layout = with_gold(layout, shuffles, None)
    tensors = layout.on(torch.device("cpu"))
    return summed_loss(model, layout.batch(tensors), tensors["gold_BN"], None, None, **options)


def test_listmle_as_a_user_would_write_it_trains_like_ours(new_model):
    assert losses(fit(new_model(), "ideas:plackett_luce")) == pytest.approx(losses(fit(new_model())), rel=1e-3)


def test_padding_adds_no_loss_and_gets_no_gradient():
    scores = torch.tensor([[0.0, 2.0, 1.5], [1.0, 0.75, 9.0], [5.0, 6.0, 7.0]], requires_grad=True)
    mask = torch.tensor([[True, True, True], [True, True, False], [False, False, False]])
    found = CustomLoss(idea("margin"))(scores, mask)
    found.sum().backward()
    assert found.tolist() == [(3 + 0.5) / 2, 0.75, 0]
    assert scores.grad.tolist() == [[-0.5, 0, 0.5], [-1, 1, 0], [0, 0, 0]]


def test_beside_the_pair_loss_a_users_loss_counts_half_and_trains_the_precedences(new_model):
    model, shuffles = new_model(head="pairs"), [[2, 0, 1], [1, 0]]
    plain, raised = (loss_of(model, shuffles, loss=CustomLoss(idea(name))) for name in ("margin", "raised"))
    assert (raised - plain).item() == pytest.approx(2 * 100 / 2)
    other = loss_of(model, shuffles, loss=CustomLoss(idea("plackett_luce")))
    (gradient,) = torch.autograd.grad(other - plain, model.pair_head.output.weight)
    assert gradient[0].norm() > 1e-3


def test_without_pair_scores_of_its_own_the_leads_are_the_centred_scalar_scores():
    head = PairHead(4, 4)
    torch.nn.init.zeros_(head.output.weight)
    pairs = head(torch.randn(1, 4, 4), torch.tensor([[5.0, 1.0, 3.0, 99.0]]))
    assert pairs.leads(torch.tensor([[True, True, True, False]]))[0, :3].tolist() == pytest.approx([2, -2, 0])


def test_a_loss_above_log_n_factorial_is_not_called_chance(new_model):
    outcome = fit(new_model(), "ideas:raised")
    assert not outcome.notes and not any(epoch.at_chance for epoch in outcome.history)


def test_the_pair_head_as_a_users_head_gives_the_same_loss_and_orders(new_model, with_head):
    ours, theirs = new_model(head="pairs"), with_head("Pairs")
    theirs.own_head.module.load_state_dict(ours.head_weights())
    shuffles = [[2, 0, 1], [1, 0]]
    assert loss_of(theirs, shuffles).item() == pytest.approx(loss_of(ours, shuffles).item(), rel=1e-5)
    assert [theirs.order(text) for text in TEXTS] == [ours.order(text) for text in TEXTS]


def test_a_head_sees_the_order_shown_and_never_the_gold_one(with_head):
    model = with_head("ByPlace")
    assert loss_of(model, [[0, 1]]).item() == pytest.approx(math.log(1 + math.exp(-1)))
    assert loss_of(model, [[1, 0]]).item() == pytest.approx(math.log(1 + math.exp(1)))


@pytest.mark.parametrize("head", ["Centred", "Pairs"])
def test_all_three_slots_are_recorded_on_a_gpu_and_train_as_without_graphs(with_head, gpu, head):
    run = partial(fit, loss="ideas:margin", custom="ideas:lengthen", device=gpu)
    replayed, eager = run(with_head(head)), run(with_head(head), graphs=False)
    assert replayed.forward_path == "graphed"
    assert losses(replayed) == pytest.approx(losses(eager), rel=1e-3)


def test_a_loss_that_reads_the_host_goes_on_eagerly_and_its_line_is_named(new_model, gpu):
    outcome = fit(new_model(), "ideas:reads_the_host", device=gpu)
    assert outcome.forward_path.startswith("eager: the step could not be recorded")
    assert f"ideas.py, line {line_of('longest = int')}, in reads_the_host" in outcome.notes[0]
    assert losses(outcome) == pytest.approx(losses(fit(new_model(), "ideas:margin", device=gpu)), rel=1e-3)


def test_a_loss_with_a_schedule_in_python_goes_on_eagerly_so_that_the_schedule_runs(new_model, gpu, tmp_path):
    schedule = "CALLS = [0]\ndef warming(*given):\n    CALLS[0] += 1\n    return margin(*given) * 1.0001 ** CALLS[0]\n"
    (tmp_path / "ideas.py").write_text((HERE / "ideas.py").read_text() + schedule)
    outcome = fit(new_model(), "ideas:warming", device=gpu, folder=tmp_path)
    assert outcome.forward_path.startswith("eager") and "ideas:warming counts or draws" in outcome.notes[0]


def test_a_resume_equals_an_undisturbed_run_unless_code_or_weights_changed(with_head, tmp_path):
    run = partial(fit, loss="ideas:margin", custom="ideas:lengthen", weights=((4, 1.5), (6, 0.5)))
    calm, resumed, states = with_head("Centred"), with_head("Centred"), []
    expected = run(calm, checkpoints=Checkpoints(0, states.append))
    assert expected.steps == 2 * math.ceil(2 * (6 + 3) / 4)
    resume = Checkpoints(math.inf, lambda _: None, states[2])
    assert run(resumed, checkpoints=resume).history == expected.history
    assert_same_weights(resumed.state_dict(), calm.state_dict())
    (tmp_path / "ideas.py").write_text((HERE / "ideas.py").read_text() + "# edited\n")
    for change in ({"folder": tmp_path}, {"weights": ((4, 0.75), (6, 1.0))}):
        with pytest.raises(DamagedCheckpoint):
            run(resumed, checkpoints=resume, **change)


def test_augmentation_is_drawn_anew_for_each_example_epoch_and_seed(new_model):
    tokenizer = new_model().tokenizer
    corpus, rewritten = tokenize(tokenizer, TEXTS[:1]), RewrittenDocuments(idea("lengthen"), TEXTS, tokenizer)

    def text(seed, epoch, index):
        example = EpochExamples(corpus, AugmentSettings(), 512, seed=seed, epoch=epoch, rewritten=rewritten)[index]
        return tuple(tokenizer.decode(own) for _, own in sorted(zip(example.shown, example.sentences, strict=True)))

    assert text(0, 1, 0) == text(0, 1, 0) and text(0, 1, 0)[-1].startswith("Q")
    assert len({text(0, 1, 0), text(0, 1, 1), text(0, 2, 0), text(1, 1, 0)}) == 4


def test_sound_code_passes_its_validation():
    for name in ("margin", "plackett_luce", "reads_the_host"):
        validate_loss(idea(name))
    for name in ("Pairs", "Centred"):
        validate_small_head(idea(name))
    validate_augment(idea("lengthen"))


@pytest.mark.parametrize(
    ("attempt", "name", "below", "message"),
    [
        (validate_loss, "batch_mean", 0, r"one loss for each document, here of shape \(3,\), and gave shape \(\)"),
        (validate_loss, "detached", 0, "passes no gradient"),
        (validate_loss, "not_a_number", 0, "gives NaN"),
        (validate_loss, "steep", 0, "gradient that is NaN"),
        (validate_loss, "ignores_mask", 0, "when a document is padded"),
        (validate_loss, "misspelt", 1, "AttributeError"),
        (validate_loss, "one_argument", 0, r"is used as loss\(scores, mask\)"),
        (validate_small_head, "Unsqueezed", 0, "one score for each sentence"),
        (validate_small_head, "MeanOverPadding", 0, "when a document is padded"),
        (validate_small_head, "one_argument", 0, r"is used as Head\(width, hidden_size\)"),
        (validate_augment, "joined", 0, "a list of strings"),
        (validate_augment, "beheaded", 0, "two sentences or more"),
        (validate_augment, "unseeded", 0, "for the same seed"),
    ],
)
def test_a_mistake_gets_one_message_with_the_users_line(attempt, name, below, message):
    with pytest.raises(InputError, match=rf"ideas\.py, line {line_of(f' {name}(') + below}\b.*{message}"):
        attempt(idea(name))


def test_a_model_with_a_users_head_runs_its_code_only_if_trusted_and_whole(with_head, tmp_path):
    ran, folder = tmp_path / "ran", tmp_path / "model"
    shutil.copy(HERE / "ideas.py", tmp_path)
    model = with_head("Centred", tmp_path)
    model.save(folder)
    (tmp_path / "ideas.py").unlink()
    assert coherence.load(folder, trust_code=True).best_orders(TEXTS[0]) == model.best_orders(TEXTS[0])

    for file, damage in (("ideas.py", "is not the file that was saved"), ("ideas/__init__.py", "was not saved")):
        (folder / "code" / file).parent.mkdir(exist_ok=True)
        (folder / "code" / file).write_text(f"open({str(ran)!r}, 'w').close()\n")
        with pytest.raises(Unreadable, match=r"ideas:Centred.*--trust-code"):
            coherence.load(folder)
        with pytest.raises(InputError, match=f"code/{file} {damage}"):
            coherence.load(folder, trust_code=True)
    assert not ran.exists()


def test_training_further_needs_the_same_head_named_and_runs_the_specs_code(with_head, tmp_path):
    folder = tmp_path / "model"
    (tmp_path / "ideas.py").write_text((HERE / "ideas.py").read_text() + "# the maker's\n")
    model = with_head("Centred", tmp_path)
    model.own_head.module.calls += 7
    model.save(folder)
    with pytest.raises(InputError, match=r"Set network\.head=ideas:Centred\."):
        build(str(folder), NetworkSettings(hidden_size=32), seed=0)
    started = with_head("Centred", start=folder)
    assert_same_weights(started.state_dict(), model.state_dict())
    assert type(started.own_head.module) is idea("Centred").load() is not type(model.own_head.module)
