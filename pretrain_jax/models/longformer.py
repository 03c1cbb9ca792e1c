"""Longformer (Beltagy et al., 2020): RoBERTa with a sliding window, and global tokens by task."""

from dataclasses import replace

from pretrain_jax.models.roberta import ROBERTA


def pattern(radius: int) -> str:
    return f"sliding_window({radius}) | global_tokens(first=0, room=80)"


LONGFORMER = replace(
    ROBERTA,
    name="longformer",
    config=replace(ROBERTA.config, max_length=4096, masks=(pattern(256),), global_projections=True),
)
