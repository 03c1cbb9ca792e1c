"""Heads for structures. Each maps a word's state to features; a pure function scores those.

The scoring functions use only operators, so they train under JAX and decode under NumPy.
"""

from typing import Any

import flax.linen as nn
import jax
from jax.nn.initializers import zeros
from jaxtyping import Array, Float

from pretrain_jax.layers.basic import Dense, normal, parameter

ARC, RELATION, HIDDEN = 256, 64, 256
PLACES = 4  # that a transition looks at: the stack's top three words, and the buffer's first


class CRF(nn.Module):
    """Scores for one tag after another. The extra row and column are a sentence's edges."""

    tags: int

    @nn.compact
    def __call__(self, _: Any = None) -> Float[Array, "tags+1 tags+1"]:
        return parameter(
            self, "transitions", zeros, {"before": self.tags + 1, "after": self.tags + 1}
        )


class Biaffine(nn.Module):
    """Dozat and Manning's parser (2017): each word as a dependent, and as a head."""

    relations: int

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch features"]:
        parameter(self, "root", normal(0.5), {"features": ARC + RELATION})
        parameter(self, "arc", zeros, {"rows": ARC, "columns": ARC})
        parameter(self, "head_bias", zeros, {"features": ARC})
        parameter(self, "relation", zeros, {"rows": RELATION, "columns": self.relations * RELATION})
        parameter(self, "linear", zeros, {"rows": 2 * RELATION, "columns": self.relations})
        features = Dense(2 * (ARC + RELATION), x.shape[-1] ** -0.5, name="dense")(x)
        return jax.nn.leaky_relu(features, 0.1)


def _sides(weights: Any, features: Any) -> tuple[Any, Any]:
    """The words as dependents, and the root and the words as heads."""
    xp = features.__array_namespace__()
    dependents, heads = xp.split(features, 2, axis=-1)
    return dependents, xp.vstack([weights["root"], heads])


def arc_scores(weights: Any, features: Float[Any, "n features"]) -> Float[Any, "n n+1"]:
    dependents, heads = _sides(weights, features)
    return (
        (dependents[:, :ARC] @ weights["arc"] + weights["head_bias"]) @ heads[:, :ARC].T * ARC**-0.5
    )


def relation_scores(weights: Any, features: Any, chosen: Any) -> Float[Any, "n relations"]:
    """For each word's arc from its `chosen` head."""
    dependents, heads = _sides(weights, features)
    a, b = dependents[:, ARC:], heads[chosen, ARC:]
    bilinear = ((a @ weights["relation"]).reshape(len(a), -1, RELATION) * b[:, None]).sum(-1)
    return bilinear + a @ weights["linear"][:RELATION] + b @ weights["linear"][RELATION:]


class Transitions(nn.Module):
    """An arc-standard parser's classifier, with its first layer worked out once for each word."""

    relations: int

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch features"]:
        parameter(
            self, "absent", normal(0.5), {"rows": 2, "columns": PLACES * HIDDEN}
        )  # no word; the root
        parameter(self, "out", zeros, {"rows": HIDDEN, "columns": 1 + 2 * self.relations})
        return Dense(PLACES * HIDDEN, (PLACES * x.shape[-1]) ** -0.5, name="dense")(x)


def transition_table(weights: Any, features: Any) -> Float[Any, "n+2 places hidden"]:
    """Row 0 is no word, row 1 the root, and the words follow."""
    table = features.__array_namespace__().vstack([weights["absent"], features])
    return table.reshape(-1, PLACES, HIDDEN)


def transition_scores(weights: Any, table: Any, states: Any) -> Float[Any, "*steps actions"]:
    """`states` holds the word in each place: -1 for none, 0 for the root."""
    hidden = sum(table[states[..., place] + 1, place] for place in range(PLACES))
    return (hidden * (hidden > 0)) @ weights["out"]
