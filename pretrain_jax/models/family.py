"""The record that is all that recipes, tasks and decoding know of a model family."""

import dataclasses

from pretrain_jax.layers import TransformerConfig


@dataclasses.dataclass(frozen=True)
class Family:
    name: str
    config: TransformerConfig  # its first published size
    # How one text and two texts are laid out: "A", "B" and the roles of special tokens.
    single: str
    pair: str
    is_decoder: bool = False  # then the last token summarises an example, else the first
    pooler: str | None = None  # the activation of a dense layer on that summary
    lm_transform: bool = False  # a dense layer, a norm and a bias around the output table
