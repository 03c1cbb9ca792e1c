"""MobileBERT's layer: it works at an inner width, between a map in and a map out."""

import flax.linen as nn

from pretrain_jax.attention import Mask
from pretrain_jax.layers.attention import Attended, Attention, States, View
from pretrain_jax.layers.basic import Dense, Norm
from pretrain_jax.layers.block import MLP
from pretrain_jax.layers.config import TransformerConfig
from pretrain_jax.noise import Noise
from pretrain_jax.sharding import constrain


class BottleneckBlock(nn.Module):
    config: TransformerConfig
    depth: int = 0

    @nn.compact
    def __call__(
        self,
        x: States,
        view: View,
        noise: Noise,
        mask: Mask,
        keep_maps: bool = False,
        cross: None = None,
    ) -> tuple[Attended, None]:
        config = self.config
        inner = config.replace(width=config.bottleneck, bottleneck=0, mlps=1, narrow_queries=False)

        def norm(name: str, y: States) -> States:
            return Norm(config.norm_epsilon, config.norm, name=f"{name}_norm")(
                constrain(y, "batch")
            )

        def narrowed(name: str) -> States:
            return norm(name, Dense(inner.width, config.init_std, name=name)(x))

        asking = narrowed("narrow_queries") if config.narrow_queries else x
        attention = Attention(inner, self.depth, name="attention")
        attended = attention(asking, view._replace(values=x), noise.at(2), mask, keep_maps)
        y = norm("attention", narrowed("narrow") + attended.states)
        for name in (*(f"mlp_{n}" for n in range(config.mlps - 1)), "mlp"):
            y = norm(name, y + MLP(inner, name=name)(y))
        y = Dense(config.width, config.init_std, ("inputs", "width"), name="widen")(y)
        y = norm("widen", x + noise.at(1).drop(y, config.dropout))
        return attended._replace(states=y), None
