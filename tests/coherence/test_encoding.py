from itertools import product

import numpy as np
import pytest
import torch

from encoder_kit.batches import lay_out
from encoder_kit.tokens import tokenize, trim
from tests.tiny_encoders import PACKED_FAMILIES


def test_the_joint_sequence_is_that_of_figure_1():
    documents = [[np.array([5, 6]), np.array([7]), np.array([], int)], [np.array([8]), np.array([9])]]
    layout = lay_out(documents, marker=1, separator=2)
    batch = layout.batch(layout.on(torch.device("cpu")))
    assert batch.token_T.tolist() == [1, 5, 6, 1, 7, 1, 2, 1, 8, 1, 9, 2]
    assert batch.segment_T.tolist() == [0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 1]
    assert batch.position_T.tolist() == [0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4]
    assert batch.marker_S.tolist() == [0, 3, 5, 7, 9]


@pytest.mark.parametrize("family", PACKED_FAMILIES)
def test_special_token_text_never_becomes_a_special_token(new_model, family):
    tokenizer = new_model(family).tokenizer
    tokens = tokenize(tokenizer, [["a [CLS] b [SEP] [PAD] [MASK]", "<s> the cat</s> <pad><mask>"]]).tokens
    special = {tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id, tokenizer.mask_token_id}
    assert not special & set(tokens.tolist())


@pytest.mark.parametrize("family", PACKED_FAMILIES)
def test_tokens_reveal_neither_place_nor_surrounding_white_space(new_model, family):
    tokenizer = new_model(family).tokenizer
    sentences = tokenize(tokenizer, [["\ud800"], ["the cat", " the cat", "the  cat\r\n"]]).sentences(1)
    assert [tokens.tolist() for tokens in sentences] == [tokenizer.encode("the cat", add_special_tokens=False)] * 3


def test_trimming_cuts_to_the_largest_common_length_that_fits():
    for lengths, capacity in product(product([0, 1, 4, 9], repeat=3), [7, 12, 20]):
        longest = max(cap for cap in range(10) if sum(min(cap, n) for n in lengths) + 4 <= capacity)
        trimmed = trim([np.arange(n) for n in lengths], capacity)
        assert [tokens.tolist() for tokens in trimmed] == [list(range(min(longest, n))) for n in lengths]
