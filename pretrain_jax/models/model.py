"""The Transformer of a family, with heads."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key, PyTree

from pretrain_jax.attention import Tokens
from pretrain_jax.errors import require
from pretrain_jax.layers import Dense, Output, Transformer, TransformerConfig
from pretrain_jax.layers.config import ACTIVATIONS
from pretrain_jax.layers.heads import LMHead
from pretrain_jax.layers.structured import CRF, Biaffine, Transitions
from pretrain_jax.models.family import Family
from pretrain_jax.noise import Noise
from pretrain_jax.objectives.losses import vocabulary_losses

Params = dict[str, Any]  # nested, with arrays as leaves
HEADS = {
    "lm": "predicts tokens",
    "pooler": "summarises an example",
    "pair": "says whether two texts belong together",
    "classifier": "labels an example",
    "tagger": "labels each token",
    "crf": "scores sequences of tags",
    "span": "finds an answer's two ends",
    "biaffine": "scores dependency arcs",
    "transitions": "scores a parser's actions",
}


def gather(
    states: Float[Array, "batch n width"], slots: Int[Array, "batch k"]
) -> Float[Array, "batch k width"]:
    return jnp.take_along_axis(states, slots[..., None], axis=1)


class Model(nn.Module):
    """`model.apply(params, ids, tokens)` runs the Transformer, and `method=` runs a head.

    To use several, bind once: `bound = model.bind(params)`, then `bound.logits(bound(ids).states)`.
    """

    family: Family
    config: TransformerConfig
    heads: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # of the task's head

    def setup(self) -> None:
        config, family = self.config, self.family
        self.transformer = Transformer(config)
        self.lm = LMHead(config, family.lm_transform)
        self.pooler = Dense(config.width, config.init_std)
        self.pair = Dense(2, config.init_std)
        self.classifier = Dense(len(self.labels), config.init_std, use_bias=not family.is_decoder)
        self.tagger = Dense(len(self.labels), config.init_std)
        self.crf = CRF(len(self.labels))
        self.span = Dense(2, config.init_std)
        self.biaffine = Biaffine(len(self.labels))
        self.transitions = Transitions(len(self.labels))

    def __call__(
        self, ids: Int[Array, "batch n"], tokens: Tokens | None = None, **options: Any
    ) -> Output:
        """Takes the options of `Transformer`."""
        output = self.transformer(ids, tokens, **options)
        if self.is_initializing():
            for head in self.heads:
                (self.logits if head == "lm" else getattr(self, head))(output.states)
        return output

    def logits(self, states: Float[Array, "*batch width"]) -> Float[Array, "*batch vocab"]:
        self.require_head("lm")
        features, score = self.lm(states, self.transformer.embeddings.table)
        return score(features)

    def token_losses(
        self,
        states: Float[Array, "batch n width"],
        targets: Int[Array, "batch n"],
        exact: bool = False,
    ) -> Float[Array, "batch n"]:
        """The cross-entropy of `logits`, without holding them all at once."""
        self.require_head("lm")
        align = 1 if jax.default_backend() == "cpu" else 128
        features, score = self.lm(states, self.transformer.embeddings.table, align, exact)
        return vocabulary_losses(score, features, targets, self.config.vocab_size)

    def pool(self, summaries: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        """From the states of the tokens that summarise examples to what classifiers read."""
        if self.family.pooler is None:
            return summaries
        self.require_head("pooler")
        return ACTIVATIONS[self.family.pooler](self.pooler(summaries))

    def classify(
        self, summaries: Float[Array, "batch ..."], key: Key[Array, "*batch"] | None = None
    ) -> Float[Array, "batch ..."]:
        self.require_head("classifier")
        return self.classifier(self.drop(self.pool(summaries), key))

    def tag(
        self, states: Float[Array, "batch n width"], key: Key[Array, "*batch"] | None = None
    ) -> Float[Array, "batch n labels"]:
        self.require_head("tagger")
        return self.tagger(self.drop(states, key))

    def span_logits(self, states: Float[Array, "batch n width"]) -> Float[Array, "batch n 2"]:
        self.require_head("span")
        return self.span(states)

    def pair_logits(self, summaries: Float[Array, "*batch width"]) -> Float[Array, "*batch 2"]:
        self.require_head("pair")
        return self.pair(self.pool(summaries))

    @nn.nowrap
    def drop(self, x: Array, key: Key[Array, "*batch"] | None) -> Array:
        """Dropout before a head, independent of the layers' own under the same key."""
        return Noise.of(key, len(x)).at(-2).drop(x, self.config.dropout)

    @nn.nowrap
    def require_head(self, head: str) -> None:
        require(head in self.heads, f"This model has no {head} head, which {HEADS[head]}.")

    @nn.nowrap
    def with_heads(self, *heads: str, labels: tuple[str, ...] = ()) -> "Model":
        """The same Transformer under other heads, and under a pooler if they need one."""
        if self.family.pooler and {"pair", "classifier"} & set(heads):
            heads += ("pooler",)
        return self.clone(heads=tuple(head for head in HEADS if head in heads), labels=labels)

    @nn.nowrap
    def shapes(self) -> PyTree:
        """The parameters' shapes and logical axes. Nothing is allocated."""
        dense = self.clone(config=self.config.replace(route="dense"))
        return jax.eval_shape(lambda: dense.init(jax.random.key(0), jnp.zeros((1, 1), int)))

    @nn.nowrap
    def init_params(self, key: Key[Array, ""]) -> Params:
        """Like `init`, but it needs no input and returns plain arrays."""
        dense = self.clone(config=self.config.replace(route="dense"))
        return nn.unbox(dense.init(key, jnp.zeros((1, 1), int)))

    @nn.nowrap
    def count_params(self) -> int:
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.shapes()))
