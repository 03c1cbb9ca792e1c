"""BERT (Devlin et al., 2019): fill in masked tokens, and say whether B follows A."""

import functools

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from pretrain_jax.attention import Tokens
from pretrain_jax.data import samplers
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.rows import Rows
from pretrain_jax.declared import declare
from pretrain_jax.errors import require
from pretrain_jax.models import Model, Params
from pretrain_jax.models.model import gather
from pretrain_jax.objectives.losses import Term, cross_entropy
from pretrain_jax.objectives.masking import Masking, mask_tokens
from pretrain_jax.recipes.recipe import Recipe
from pretrain_jax.text.template import Template
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.step import Batch, Objective, Terms


@declare("recipe")
def bert(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    family = model.family
    require(not family.is_decoder, f"{family.name} is a decoder. Use --config gpt2 for it.")
    masking = Masking(**config.masking)
    if config.next_sentence:
        model, template = model.with_heads("lm", "pair"), Template.of(family.pair, tokenizer)
        sampler = functools.partial(
            samplers.sentence_pairs, template=template, short_share=config.short_pairs
        )
    else:
        model, template = model.with_heads("lm"), Template.of(family.single, tokenizer)
        sampler = functools.partial(samplers.single_texts, template=template)

    def corrupt(batch: Batch) -> Batch:
        mask_row = functools.partial(
            mask_tokens,
            masking=masking,
            mask_id=tokenizer.special_id("mask"),
            vocab_size=tokenizer.vocab_size,
            special_ids=tokenizer.special_ids,
        )
        keys = jax.random.wrap_key_data(batch["key"], impl="threefry2x32")
        masked = jax.vmap(mask_row)(keys, batch["ids"], batch["maskable"], batch["word_start"])
        return batch | masked._asdict()

    def loss(params: Params, batch: Batch, keys: jax.Array | None) -> Terms:
        bound = model.bind(params)
        tokens = Tokens.of(batch["document"], segment=batch["segment"])
        states = bound(batch["ids"], tokens, key=keys).states
        losses = bound.token_losses(gather(states, batch["slots"]), batch["targets"])
        terms = {
            "mlm_loss": Term.of(losses, batch["is_target"]),
            "hidden_loss": Term.of(losses, batch["is_hidden"], scale=0),
        }
        if config.next_sentence:
            logits = bound.pair_logits(gather(states, batch["pair_slot"]))
            labels, is_pair = batch["pair_label"], batch["is_pair"]
            terms["nsp_loss"] = Term.of(cross_entropy(logits, labels), is_pair)
            terms["nsp_accuracy"] = Term.of(jnp.argmax(logits, -1) == labels, is_pair, scale=0)
        return terms

    def check(corpus: Corpus, rows: Rows) -> None:
        require(
            corpus.has_word_boundaries or not masking.whole_words,
            "Whole-word masking needs word boundaries, and this Chinese text got none from "
            f"corpus.words={config.corpus.words!r}. Use 'jieba', or a lexicon that covers it.",
        )
        if config.next_sentence:
            require(
                rows.batch(range(64))["pair_label"].any(),
                f"The corpus is too short for unrelated pairs of {rows.length} tokens, so every "
                "next-sentence label would be the same. Add text, or set next_sentence=false.",
            )

    # Most steps use short rows, which are cheaper; the last ones teach the far positions.
    short = round(config.short_steps * config.steps), min(config.short_length, config.length)
    stages = [short, (config.steps, config.length)]
    require(0 <= config.short_steps <= 1, "config.short_steps is a share of the steps.")
    objective = Objective(loss, corrupt)
    return Recipe(model, objective, sampler, stages, "mlm_loss", masking.rate, config.copies, check)
