import numpy as np
import pytest

from pretrain_jax.analysis.masks import as_text, mask_grid
from pretrain_jax.attention import Tokens, global_tokens, parse_mask
from pretrain_jax.errors import UserError


@pytest.mark.parametrize(
    ("expression", "documents", "rows"),
    [
        ("causal()", [3], "1.. 11. 111"),
        ("~causal", [3], ".11 ..1 ..."),
        ("same_document()", [2, 1], "11. 11. ..1"),
        ("sliding_window(1)", [4], "11.. 111. .111 ..11"),
        ("sliding_window(1, dilation=2)", [5], "1.1.. .1.1. 1.1.1 .1.1. ..1.1"),
        ("causal() | within_prefix()", [4], "11.. 11.. 111. 1111"),
        (
            "(sliding_window(0) | global_tokens()) & same_document()",
            [3, 2],
            "111.. 11... 1.1.. ...11 ...11",
        ),
        ("causal() & tests.my_extensions.stripes(2)", [4], "1... .1.. 1.1. .1.1"),
    ],
)
def test_grid(expression, documents, rows):
    drawn = as_text(mask_grid(parse_mask(expression), documents))
    assert drawn.replace(" ", "").split() == rows.split()


def test_a_mask_may_differ_by_head():
    grid = mask_grid(parse_mask("tests.my_extensions.stripes(2)"), [2], head=1)
    assert grid.tolist() == [[False, True], [True, False]]


def test_global_tokens_may_differ_by_example():
    tokens = Tokens.plain(2, 3, is_global=np.array([[0, 1, 0], [0, 0, 0]], bool))
    grid = global_tokens(first=0).grid(tokens, tokens)[:, 0]
    assert grid[0].tolist() == [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
    assert not grid[1].any()


def test_positions_restart_in_each_document_and_after_left_padding():
    tokens = Tokens.of(np.array([[1, 1, 2, 2, 2, 0], [0, 0, 1, 1, 1, 1], [1] * 6]))
    assert tokens.index.tolist() == [[0, 1, 0, 1, 2, 0], [0, 0, 0, 1, 2, 3], [0, 1, 2, 3, 4, 5]]


def test_only_masks_that_hide_the_future_promise_to():
    assert parse_mask("causal() & sliding_window(2)").is_causal
    assert not parse_mask("causal() | within_prefix()").is_causal
    assert not parse_mask("~causal()").is_causal


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("casual()", "Did you mean 'causal'"),
        ("causal() +", "Cannot read"),
        ("causal() + full()", "is not a mask"),
        ("sliding_window()", "radius"),
        ("sliding_window(-1)", "radius >= 0"),
        ("sliding_window(len('ab'))", "Bad arguments"),
        ("tests.my_extensions.undeclared()", "@declare"),
        ("venv.__main__.main()", "private"),
        ("no_such_module.mask()", "PYTHONPATH"),
    ],
)
def test_bad_expressions(expression, message):
    with pytest.raises(UserError, match=message):
        parse_mask(expression)
