"""T5 (Raffel et al., 2020) and BART (Lewis et al., 2020): write what a corrupted text has lost."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from pretrain_jax.attention import Tokens
from pretrain_jax.data import samplers
from pretrain_jax.declared import declare
from pretrain_jax.errors import require
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.denoising import Denoising, Noises, Spans, corrupt_spans, denoise
from pretrain_jax.objectives.losses import Term
from pretrain_jax.recipes.recipe import Recipe, needs_tokens, row_keys
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.step import Batch, Objective, Terms

SENTINELS = [f"<extra_id_{n}>" for n in range(100)]


def _objective(
    model: Model, tokenizer: Tokenizer, noisy: Callable[[Batch], Denoising]
) -> Objective:
    require(
        model.config.encoder_layers,
        f"This recipe needs an encoder-decoder, not {model.family.name}.",
    )
    opener = tokenizer.special_id(model.family.opener)

    def loss(params: Params, batch: Batch, keys: jax.Array | None) -> Terms:
        bound, targets, is_real = model.bind(params), batch["targets"], batch["document"][:, :1]
        source = bound.encode(batch["source"], Tokens.of(batch["source_valid"]), keys)
        ids = jnp.pad(targets[:, :-1], [(0, 0), (1, 0)], constant_values=opener)
        losses = bound.token_losses(bound(ids, key=keys, source=source).states, targets)
        return {
            "lm_loss": Term.of(losses, jnp.broadcast_to(is_real, losses.shape)),
            "hidden_loss": Term.of(losses, is_real * batch["is_hidden"], scale=0),
        }

    return Objective(loss, lambda batch: batch | noisy(batch)._asdict())


@needs_tokens(lambda config: SENTINELS[::-1])  # so that they count down from the top id
@declare("recipe")
def t5(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    model, spans = model.with_heads("lm"), Spans(**config.spans)
    length = spans.raw_length(config.length)
    lost, count = spans.counts(length)
    require(
        count <= len(SENTINELS), f"A row would have {count} spans, and there are 100 sentinels."
    )
    sentinels = [tokenizer.backend.token_to_id(text) or 0 for text in SENTINELS]
    end_id = tokenizer.special_id("end")
    row = functools.partial(corrupt_spans, spans=spans, sentinels=sentinels, end_id=end_id)
    objective = _objective(model, tokenizer, lambda b: jax.vmap(row)(row_keys(b), b["ids"]))
    stages, scored = [(config.steps, length)], (lost + count + 1) / length
    return Recipe(model, objective, samplers.running_text, stages, "lm_loss", scored)


@declare("recipe")
def bart(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    model = model.with_heads("lm")
    special = tuple(map(tokenizer.special_id, ("start", "end", "mask")))
    row = jax.vmap(functools.partial(denoise, noises=Noises(**config.noise), special=special))
    objective = _objective(
        model, tokenizer, lambda b: row(row_keys(b), b["ids"], b["sentence_start"])
    )
    sampler = functools.partial(samplers.running_text, spare=2, whole_sentence=True)
    return Recipe(model, objective, sampler, [(config.steps, config.length)], "lm_loss")
