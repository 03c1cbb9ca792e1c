"""XLNet (Yang et al., 2019): predict some tokens in a random order, each from a second stream."""

import functools

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from pretrain_jax.attention import content_stream, query_stream
from pretrain_jax.attention.tokens import gather
from pretrain_jax.data import pairs
from pretrain_jax.declared import declare
from pretrain_jax.errors import require
from pretrain_jax.layers import Memory
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.losses import Term
from pretrain_jax.objectives.permutation import permute
from pretrain_jax.recipes.recipe import Recipe, row_keys, tokens_of
from pretrain_jax.text.template import Template
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.step import Batch, Objective, Terms


@declare("recipe")
def xlnet(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    require(model.config.query_stream, f"{model.family.name} has no query stream, as XLNet has.")
    require(model.config.masks == ("full()",), "XLNet pre-trains under its own two masks alone.")
    require(config.one_in >= 2, "config.one_in must be at least 2.")
    model, length, reused = model.with_heads("lm"), config.length, round(config.length / 2)
    require(length >= 16, "XLNet needs a length of at least 16.")

    def corrupt(batch: Batch) -> Batch:
        row = functools.partial(permute, one_in=config.one_in, reused=reused)
        return batch | jax.vmap(row)(row_keys(batch), batch["ids"], batch["maskable"])._asdict()

    def loss(params: Params, batch: Batch, keys: jax.Array | None) -> tuple[Terms, Memory]:
        bound, memory = model.bind(params), batch["carried"]
        tokens = tokens_of(batch).with_features(rank=batch["rank"], is_query=0)
        queries = gather(tokens, batch["slots"]).with_features(is_query=1)
        mask = content_stream() | query_stream()
        output = bound(batch["ids"], tokens, key=keys, queries=queries, mask=mask, memory=memory)
        losses = bound.token_losses(output.states, batch["targets"])
        kept = jax.tree.map(lambda x: jnp.asarray(x)[:, :reused], (tokens, output.layers[:-1]))
        return {"lm_loss": Term.of(losses, batch["is_target"])}, memory.after(*kept)

    def carry(rows: int) -> Memory:
        return Memory.empty(model.config, rows, "segment", "rank", "is_query")

    template = Template.of(model.family.pair, tokenizer)
    sampler = functools.partial(pairs.running_pair, template=template, reused=reused)
    objective, stages = Objective(loss, corrupt, carry=carry), [(config.steps, length)]
    return Recipe(model, objective, sampler, stages, "lm_loss", 1 / config.one_in, advance=0.5)
