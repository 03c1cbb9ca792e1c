"""One Transformer layer: attention, then an MLP, each on a residual branch."""

from typing import NamedTuple

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from pretrain_jax.attention import Bias, Mask, Tokens, attend, attention_weights
from pretrain_jax.layers import local_init
from pretrain_jax.layers.basic import Dense, Norm
from pretrain_jax.layers.cache import LayerCache
from pretrain_jax.layers.config import ACTIVATIONS, TransformerConfig
from pretrain_jax.noise import Noise
from pretrain_jax.sharding import constrain

States = Float[Array, "batch n width"]


class View(NamedTuple):
    """What a layer's queries may look at. Without `keys`, that is the queries themselves."""

    queries: Tokens
    keys: Tokens | None = None
    source: Float[Array, "batch k width"] | None = None  # the keys' states, if not the input's
    bias: Bias | None = None
    cache: LayerCache | None = None


class Attended(NamedTuple):
    states: States
    cache: LayerCache | None
    weights: Float[Array, "batch heads n k"] | None


class Attention(nn.Module):
    config: TransformerConfig

    @nn.compact
    def __call__(
        self, x: States, view: View, noise: Noise, mask: Mask, keep_weights: bool = False
    ) -> Attended:
        config = self.config

        def project(name: str, x: States) -> Float[Array, "batch n heads size"]:
            is_local = config.local_init and name != "value"
            init = local_init.projection(config, turned=name == "query") if is_local else None
            y = Dense(config.width, config.init_std, ("width", "heads"), True, init, name=name)(x)
            return constrain(y.reshape(*x.shape[:2], config.heads, -1), "batch", None, "heads")

        source = x if view.source is None else view.source
        q, k, v = project("query", x), project("key", source), project("value", source)
        cache = view.cache
        if cache is not None:
            cache = cache.write(view.queries.slot[0, 0], k, v)
            k, v = cache.keys.swapaxes(1, 2), cache.values.swapaxes(1, 2)
        pattern = view.queries, view.keys or view.queries, mask, view.bias
        y = attend(
            q, k, v, *pattern, dropout=config.attention_dropout, noise=noise, route=config.route
        )
        y = Dense(config.width, config.residual_std, ("heads", "width"), name="out")(
            y.reshape(x.shape)
        )
        return Attended(y, cache, attention_weights(q, k, *pattern) if keep_weights else None)


class MLP(nn.Module):
    config: TransformerConfig

    @nn.compact
    def __call__(self, x: States) -> States:
        config = self.config
        x = Dense(config.mlp_width, config.init_std, ("width", "mlp"), name="up")(x)
        # The activation is cheaper to redo than its intermediate values are to keep.
        x = jax.checkpoint(ACTIVATIONS[config.activation])(constrain(x, "batch", None, "mlp"))
        return Dense(config.width, config.residual_std, ("mlp", "width"), name="down")(x)


class Block(nn.Module):
    config: TransformerConfig

    @nn.compact
    def __call__(
        self, x: States, view: View, noise: Noise, mask: Mask, keep_weights: bool = False
    ) -> Attended:
        config = self.config
        norms = [Norm(config.norm_epsilon, name=name) for name in ("attention_norm", "mlp_norm")]

        def enter(x: States, branch: int) -> States:
            return norms[branch](x) if config.norm_place == "pre" else x

        def leave(x: States, y: States, branch: int) -> States:
            x = constrain(x + noise.at(branch).drop(y, config.dropout), "batch")
            return norms[branch](x) if config.norm_place == "post" else x

        attention = Attention(config, name="attention")
        attended = attention(enter(x, 0), view, noise.at(2), mask, keep_weights)
        x = leave(x, attended.states, 0)
        x = leave(x, MLP(config, name="mlp")(enter(x, 1)), 1)
        return attended._replace(states=x)
