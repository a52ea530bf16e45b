import math
from itertools import permutations

import pytest
import torch

from coherence.listmle import listmle


def loss_of(scores):
    return listmle(torch.tensor([scores]), torch.ones(1, len(scores), dtype=torch.bool)).item()


@pytest.mark.parametrize("sizes", [(5, 5), (2, 7, 1, 4)])
@pytest.mark.parametrize("padding", [0.0, 1e30, math.nan])
def test_loss_and_gradient_equal_equation_2(sizes, padding):
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randn(size, dtype=torch.float64, generator=generator, requires_grad=True) for size in sizes]
    direct = torch.stack([-math.prod(z[k].exp() / z[k:].exp().sum() for k in range(len(z))).log() for z in rows])
    gradients = torch.autograd.grad(direct.sum(), rows)

    score_BN = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding).detach().requires_grad_()
    loss_B = listmle(score_BN, torch.arange(max(sizes)) < torch.tensor(sizes)[:, None])
    loss_B.sum().backward()

    torch.testing.assert_close(loss_B, direct)
    torch.testing.assert_close(score_BN.grad, torch.nn.utils.rnn.pad_sequence(gradients, batch_first=True))


def test_the_likelihoods_of_all_orders_sum_to_one():
    assert sum(math.exp(-loss_of(order)) for order in permutations([0.3, -1.0, 2.0, 0.0])) == pytest.approx(1)


def test_huge_scores_neither_overflow_nor_lose_precision():
    assert loss_of([1e6] * 5) == pytest.approx(math.log(120))
    assert loss_of([1e4, 0.0, -1e4]) == 0
    assert loss_of([-1e4, 1e4]) == 2e4
