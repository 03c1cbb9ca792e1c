"""CoVe (McCann et al., 2017): learn to translate, from word vectors that may stay fixed."""

import functools
import itertools
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from pretrain_jax.attention import Tokens
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.rows import Draw, Row, Rows
from pretrain_jax.data.vectors import read_vectors
from pretrain_jax.declared import declare
from pretrain_jax.errors import require
from pretrain_jax.hub.transfer import with_vectors
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.losses import Term
from pretrain_jax.recipes.recipe import Recipe
from pretrain_jax.text.boundaries import Begins
from pretrain_jax.text.template import Template
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.step import Batch, Objective, Terms

_NOT_PARALLEL = "This recipe needs parallel text, as in --data en+de=A.en,A.de."


def translations(draw: Draw, *, source: Template, target: Template) -> Row:
    """A row of sources and one of their targets. Only a text longer than a row is cut."""
    passage, length = draw.passage, draw.length
    row: dict[str, list[int]] = {
        name: [] for name in ("source", "source_document", "ids", "targets", "document")
    }
    for number, edges in enumerate(itertools.pairwise(passage.find(Begins.DOCUMENT)), 1):
        pair = passage.cut(*edges)
        if len(seams := pair.find(Begins.SENTENCE)) < 2:  # the stream ended inside it
            continue
        require(len(seams) == 2, _NOT_PARALLEL)
        a = source.fill(pair.ids[: seams[1]].tolist())[0][:length]
        b = target.fill(pair.ids[seams[1] :].tolist())[0][: length + 1]
        if len(row["source"]) + len(a) <= length and len(row["ids"]) + len(b) - 1 <= length:
            parts = a, [number] * len(a), b[:-1], b[1:], [number] * (len(b) - 1)
            for name, part in zip(row, parts, strict=True):
                row[name] += part
    return {name: np.array(x + [0] * (length - len(x)), np.int32) for name, x in row.items()}


@declare("recipe")
def cove(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    family, path = model.family, config.vectors.file
    require(family.encoder_alone, f"{family.name} is not an LSTM translation model.")
    shape = model.config.replace(fixed_table=model.config.fixed_table or bool(path))
    model = model.clone(config=shape, opener=tokenizer.special_id(family.opener)).with_heads("lm")
    vectors = functools.cache(lambda: read_vectors(Path(path), config.vectors.encoding))

    def check(corpus: Corpus, rows: Rows) -> None:
        require(corpus.manifest.get("parallel"), _NOT_PARALLEL)
        require(
            not (shape.fixed_table and config.optimizer.weight_decay),
            "Weight decay would move the fixed word vectors. Set optimizer.weight_decay to 0.",
        )
        width = vectors()[1].shape[1] if path else shape.embed_width
        require(width == shape.embed_width, f"For {path}, set --config.model.embed_width={width}.")

    def start(params: Params) -> Params:
        return with_vectors(params, model, tokenizer, *vectors()) if path else params

    def loss(params: Params, batch: Batch, keys: jax.Array | None) -> Terms:
        bound, tokens = model.bind(params), Tokens.of(batch["document"])
        source = bound.encode(batch["source"], Tokens.of(batch["source_document"]), keys)
        states = bound(batch["ids"], tokens, key=keys, source=source).states
        return {"lm_loss": Term.of(bound.token_losses(states, batch["targets"]), tokens.valid)}

    source, target = (Template.of(layout, tokenizer) for layout in (family.single, family.target))
    sampler = functools.partial(translations, source=source, target=target)
    stages = [(config.steps, config.length)]
    return Recipe(model, Objective(loss), sampler, stages, "lm_loss", check=check, start=start)
