import base64
import functools
import json
import warnings
from html.parser import HTMLParser

import jax
import numpy as np
import pytest
from PIL import Image

from pretrain_jax.analysis import attention, plots
from pretrain_jax.analysis.attention import Maps, attention_maps, save_page
from pretrain_jax.attention import Tokens
from pretrain_jax.errors import UserError
from pretrain_jax.text.template import Template
from tests.support import slow_but, small_model

TEXT = "The cat paints."
close = functools.partial(np.testing.assert_allclose, atol=1e-5)


@pytest.mark.parametrize(
    "family", slow_but(["bert", "longformer", "reformer", "mobilebert"], "bert")
)
def test_maps_are_those_of_the_text_without_padding(family):
    model, params, tokenizer = loaded = small_model(family)
    ids, segments = Template.of(model.family.single, tokenizer).fill(tokenizer.ids([TEXT])[0])
    tokens = Tokens.plain(1, len(ids), segment=np.array(segments))
    run = jax.jit(functools.partial(model.apply, keep_attention=True))
    (maps,) = attention_maps(loaded, TEXT).values()
    close(maps.weights, np.concatenate(run(params, np.array([ids]), tokens).attention))
    assert len(maps.queries) == len(maps.keys) == len(ids)


def test_an_encoder_decoder_has_three_kinds():
    maps = attention_maps(small_model("t5"), TEXT, target="The river")
    own, decoder, cross = maps["self"], maps["decoder"], maps["cross"]
    assert cross.keys == own.keys and cross.queries == [*decoder.queries[1:], own.keys[-1]]
    assert own.weights.min() > 0 and not np.triu(decoder.weights, 1).any()
    for part in maps.values():
        assert part.weights.shape == (2, 2, len(part.queries), len(part.keys))
        close(part.weights.sum(-1), 1)


def test_labels_are_the_text_that_tokens_cover():
    maps = attention_maps(small_model("bert"), "The cats 语", "river")["self"]
    assert maps.keys == ["[CLS]", "The", "cat", "##s", "语 [UNK]", "[SEP]", "river", "[SEP]"]
    assert maps.sinks == [0, 5, 7]
    assert attention_maps(small_model("gpt2"), "语 a")["self"].keys == [*"语语语", "Ġ", "a"]


@pytest.mark.parametrize(
    ("family", "texts", "message"),
    [
        ("bert", dict(text="\u200b"), "empty"),
        ("gpt2", dict(text="a", pair=" "), "empty"),
        ("bert", dict(text="\udcff"), "not valid Unicode"),
        ("bert", dict(text="cat " * 39), "41 tokens. This model reads 40"),
        ("bert", dict(text="a", target="b"), "Only an encoder-decoder"),
        ("reformer", dict(text=" cat" * 17), "Past 16 tokens this model hashes"),
    ],
)
def test_refusals(family, texts, message):
    with pytest.raises(UserError, match=message):
        attention_maps(small_model(family), **texts)


def test_too_many_weights_are_refused(monkeypatch):
    monkeypatch.setattr(attention, "MAX_WEIGHTS", 99)
    with pytest.raises(UserError, match="100 weights"):
        attention_maps(small_model("bert"), "cat cat cat")


def test_a_page_holds_the_maps_and_any_text_stays_text(tmp_path):
    hostile = ["</script><b>", "<!--<script>", "__DATA__ \u2028语"]
    weights = np.random.default_rng(0).dirichlet(np.ones(3), (2, 4, 3))
    save_page({"self": Maps(hostile, hostile, weights, [0])}, tmp_path / "a.html", hostile[0])
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, *dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "a.html").read_text("utf-8"))
    assert [tag[0] for tag in tags].count("script") == 2
    assert not {"b", "src", "href"} & {name for tag in tags for name in tag}
    data = json.loads(next(text for text in texts if text.startswith("{")))
    part = data["parts"]["self"]
    assert data["title"] == hostile[0] and part["keys"] == hostile
    unpacked = np.frombuffer(base64.b64decode(part["weights"]), "<u2") / 65_535
    close(unpacked.reshape(part["shape"]), weights)


def test_a_heat_map_draws_the_chosen_head_with_queries_down(tmp_path):
    weights = np.zeros((2, 3, 2, 2))
    weights[1, 2, 0, 1] = 1
    maps = Maps(["$\\x$", "_"], ["$", "b"], weights, [])
    with warnings.catch_warnings(action="error"):
        plots.save_heat_maps(maps, tmp_path / "a.png", [1], [2])
    pixels = np.asarray(Image.open(tmp_path / "a.png").convert("L"))
    is_dark = pixels[np.ix_(*([n // 3, 2 * n // 3] for n in pixels.shape))] < 100
    assert is_dark.tolist() == [[False, True], [False, False]]
    with pytest.raises(UserError, match="no head 3"):
        plots.save_heat_maps(maps, tmp_path / "a.png", [1], [3])
    with pytest.warns(UserWarning, match="for want of a font"):
        plots.save_heat_maps(maps._replace(keys=["\U0010fff0", "b"]), tmp_path / "a.png", [0], [0])
