"""The one Transformer."""

from typing import NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float, Int, Key

from pretrain_jax.attention import Bias, Mask, Tokens, parse_mask, same_document
from pretrain_jax.errors import require
from pretrain_jax.layers.basic import Norm
from pretrain_jax.layers.block import Block, States, View
from pretrain_jax.layers.cache import Cache
from pretrain_jax.layers.config import TransformerConfig
from pretrain_jax.layers.embeddings import Embeddings
from pretrain_jax.noise import Noise
from pretrain_jax.sharding import constrain


class Output(NamedTuple):
    """Under jit, what goes unused is never kept."""

    states: States
    layers: tuple[States, ...]  # the embeddings, then each layer; the last is `states`
    attention: tuple[Float[Array, "batch heads n k"], ...]  # if asked for
    cache: Cache | None


class Transformer(nn.Module):
    config: TransformerConfig

    def setup(self) -> None:
        config = self.config
        block = nn.remat(Block, static_argnums=(4, 5)) if config.remat else Block
        self.embeddings = Embeddings(config)
        self.layer = [block(config) for _ in range(1 if config.share_layers else config.layers)]
        self.final_norm = Norm(config.norm_epsilon)

    def __call__(
        self,
        ids: Int[Array, "batch n"],
        tokens: Tokens | None = None,
        *,
        key: Key[Array, "*batch"] | None = None,
        mask: Mask | None = None,
        bias: Bias | None = None,
        cache: Cache | None = None,
        keep_attention: bool = False,
    ) -> Output:
        """Runs the stack. `key` turns dropout on, and `mask` replaces the config's masks."""
        config = self.config
        if tokens is None:
            length = ids.shape[1]
            require(length <= config.max_length, f"{length} tokens exceed {config.max_length}.")
            tokens = Tokens.plain(*ids.shape)
        masks = [mask] if mask else [parse_mask(text) for text in config.masks]
        noise = Noise.of(key, len(ids))

        states = [constrain(self.embeddings(ids, tokens, noise.at(0)), "batch")]
        results = []
        for n in range(config.layers):
            view = View(tokens, bias=bias)
            if cache:
                view = view._replace(keys=cache.tokens, cache=cache.layers[n])
            block, visible = self.layer[n % len(self.layer)], masks[n % len(masks)]
            results.append(
                block(states[-1], view, noise.at(n + 1), visible & same_document(), keep_attention)
            )
            states.append(results[-1].states)
        if config.norm_place == "pre":
            states[-1] = self.final_norm(states[-1])

        return Output(
            states[-1],
            tuple(states),
            tuple(result.weights for result in results if result.weights is not None),
            cache and Cache(cache.tokens, tuple(r.cache for r in results if r.cache)),
        )
