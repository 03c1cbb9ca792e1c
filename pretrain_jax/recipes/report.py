"""What a config would cost, before anything is rented."""

from typing import Any

from ml_collections import ConfigDict

from pretrain_jax.models.cost import activation_bytes, state_bytes, training_flops
from pretrain_jax.recipes import pretrain_setup as setup
from pretrain_jax.recipes.pretrain_data import with_recipe_tokens
from pretrain_jax.recipes.recipe import find_recipe, needed_tokens
from pretrain_jax.text import backends
from pretrain_jax.text.loading import with_roles
from pretrain_jax.text.training import BRACKETED


def costs(config: ConfigDict) -> dict[str, Any]:
    """A mesh axis of -1 counts as 1. Memory is an estimate, in bytes."""
    only_special = with_roles(
        backends.wordpiece({t: n for n, t in enumerate(BRACKETED)}, False), {}
    )
    only_special = with_recipe_tokens(only_special, config)
    backbone = setup.make_model(config, config.tokenizer.vocab_size + len(needed_tokens(config)))
    recipe = find_recipe(config.recipe)(config, backbone, only_special)
    shape, parameters = recipe.model.config, recipe.model.count_params()

    tokens = flops = 0.0
    done = 0
    for until, length in recipe.stages:
        stage_tokens, done = (until - done) * config.batch_size * length, until
        tokens += stage_tokens
        flops += stage_tokens * training_flops(shape, length, recipe.scored)

    data, fsdp, tensor = (max(1, config.mesh[axis]) for axis in ("data", "fsdp", "tensor"))
    rows = config.batch_size / (data * fsdp * max(1, config.accumulate))
    activations = rows * config.length * activation_bytes(shape, config.length) / tensor
    return {
        "parameters": parameters,
        "tokens": tokens,
        "flops": flops,
        "devices": data * fsdp * tensor,
        "state_bytes": state_bytes(parameters, fsdp * tensor),
        "activation_bytes": activations,
    }
