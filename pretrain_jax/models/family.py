"""The record that is all that recipes, tasks and decoding know of a model family."""

import dataclasses
from collections.abc import Container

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
    # Layouts for fine-tuning, where they need tokens that pre-training did not have.
    tuned_single: str = ""
    tuned_pair: str = ""

    def layouts(self, roles: Container[str]) -> tuple[str, str]:
        """For one text and for two, under a tokenizer with special tokens for `roles`."""
        needed = [name for name in self.tuned_pair.split() if name not in ("A", "B")]
        is_tuned = needed and all(role in roles for role in needed)
        return (self.tuned_single, self.tuned_pair) if is_tuned else (self.single, self.pair)
