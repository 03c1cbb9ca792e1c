"""From what `pretrain` was given to its config, tokenizer, corpus and model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax import files
from pretrain_jax.attention import parse_mask
from pretrain_jax.attention.attend import choose_route
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.prepare import Settings, cached_tokenizer
from pretrain_jax.data.sources import Data, Source, as_names
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.checkpoint import Checkpoint
from pretrain_jax.hub.download import load_tokenizer
from pretrain_jax.layers import TransformerConfig
from pretrain_jax.layers.config import COMPUTE_FIELDS, TRAINING_FIELDS
from pretrain_jax.models import FAMILIES, Model
from pretrain_jax.recipes.recipe import find_recipe, model_fields
from pretrain_jax.text import template, training
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.settings import check_training

# A trained model forgets what it knows under the rates that a new one needs.
GENTLE = {
    "optimizer.learning_rate": 2e-5,
    "optimizer.warmup": 0.06,
    "optimizer.decay": "linear",
    "optimizer.decay_from_start": False,
    "optimizer.bias_correction": True,
}


def resolve_config(
    config: str | ConfigDict, overrides: Mapping[str, Any], start: Checkpoint | None
) -> ConfigDict:
    """Applies what the checkpoint fixes, then the overrides, and checks the result."""
    is_ours = isinstance(config, str) and configs.split(config)[0] in configs.names()
    resolved = configs.get_config(config) if isinstance(config, str) else config
    require("recipe" in resolved, "This is not a pre-training config: it names no recipe.")
    fixed: dict[str, Any] = {}
    if start:
        fields = model_fields(start.model).to_dict()
        fixed = {f"model.{k}": v for k, v in fields.items() if k not in COMPUTE_FIELDS}
        length = min(resolved.length, start.model.config.max_length)
        resolved = configs.override(
            resolved, fixed | {"length": length} | (GENTLE if is_ours else {})
        )
    elif "length" in overrides:  # a position that is never trained should not be there to use
        resolved = configs.override(
            resolved, dict.fromkeys(["length", "model.max_length"], overrides["length"])
        )
    resolved = configs.override(resolved, overrides)

    for name, value in configs.flatten(resolved.to_dict()).items():
        require(
            fixed.get(name, value) == value or name.partition(".")[2] in TRAINING_FIELDS,
            f"--from fixes config.{name} at {fixed.get(name)!r}. Leave that field alone.",
        )
    check_training(resolved)
    require(
        8 <= resolved.length <= resolved.model.max_length,
        f"config.length must lie between 8 and model.max_length, {resolved.model.max_length}.",
    )
    require(resolved.eval_examples >= 0, "config.eval_examples cannot be negative.")
    choose("tokenizer.kind", resolved.tokenizer.kind, training.KINDS)
    Settings(**resolved.corpus)
    find_recipe(resolved.recipe)
    make_model(resolved, resolved.tokenizer.vocab_size)
    return resolved


def make_model(config: ConfigDict, vocab_size: int) -> Model:
    fields = config.model.to_dict()
    family = choose("model family", fields.pop("family"), FAMILIES)
    shape = TransformerConfig(vocab_size=vocab_size, **fields)
    for text in shape.masks:
        require(
            parse_mask(text).is_causal or not family.is_decoder,
            f"Under the mask {text!r} a decoder could see its target. Write causal() & ({text}).",
        )
    return Model(family, shape)


def with_route(model: Model, *lengths: int) -> Model:
    """Settles the attention route. Under our own jit, cuDNN's keyless dropout is safe to use."""
    shape = model.config
    recomputes_dropout = shape.remat and shape.attention_dropout > 0
    best = choose_route(
        shape.compute_dtype, shape.head_size, *lengths, needs_keys=recomputes_dropout
    )
    require(
        shape.route != "cudnn" or best == "cudnn",
        "The cudnn route needs an NVIDIA GPU, half precision and even lengths, and cannot "
        "recompute attention dropout under remat. Leave model.route at 'auto'.",
    )
    return (
        model.clone(config=dataclasses.replace(shape, route=best))
        if shape.route == "auto"
        else model
    )


def refuse_idle_overrides(
    overrides: Mapping[str, Any], data: Source | Corpus, has_tokenizer: bool
) -> None:
    """Fields for making a tokenizer or a corpus would do nothing where that is already made."""
    is_prepared = isinstance(data, Corpus)
    for name in set(overrides) - {"tokenizer.add"}:
        part = name.partition(".")[0]
        is_made = {"corpus": is_prepared, "tokenizer": is_prepared or has_tokenizer}.get(part)
        require(not is_made, f"config.{name} would have no effect, since the {part} is given.")


def find_data(data: Data | None, encoding: str, field: str) -> Source | Corpus:
    names = as_names(data)
    if any(map(Corpus.is_in, names)):
        require(len(names) == 1, "A prepared corpus must be the only --data.")
        return Corpus(names[0])
    return Source.find(names, encoding, field)


def choose_tokenizer(
    config: ConfigDict, data: Source | Corpus, given: Tokenizer | files.PathLike | None
) -> Tokenizer:
    """The given one, the prepared corpus's or a new one, with any tokens that it lacks."""
    if given is not None:
        tokenizer = given if isinstance(given, Tokenizer) else load_tokenizer(given)
    elif isinstance(data, Corpus):
        tokenizer = data.tokenizer
    else:
        wanted = config.tokenizer
        tokenizer = cached_tokenizer(data, wanted.kind, wanted.vocab_size, wanted.lowercase)
    family = FAMILIES[config.model.family]
    roles = template.roles(family.pair) | {"end" if family.is_decoder else "mask"}
    tokenizer = tokenizer.extended(config.tokenizer.add, roles)
    require(
        not isinstance(data, Corpus) or data.tokenizer.fingerprint == tokenizer.fingerprint,
        "The corpus was prepared with another tokenizer. Give --data the text itself.",
    )
    return tokenizer
