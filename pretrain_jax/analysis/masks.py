"""Draws any mask: queries down, keys across."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool
from PIL import Image

from pretrain_jax.attention import Mask, Tokens
from pretrain_jax.errors import require

MAX_LENGTH = 4096


def mask_grid(
    mask: Mask,
    documents: Sequence[int],
    prefix: int | None = None,
    head: int = 0,
    as_queries: bool = False,
) -> Bool[np.ndarray, "q k"]:
    """For one row of documents of these lengths. Their first `prefix` tokens are segment 0."""
    require(
        min(documents) >= 1 and sum(documents) <= MAX_LENGTH,
        f"A picture takes lengths of at least 1 that sum to at most {MAX_LENGTH}.",
    )
    require(0 <= head < 256, "The head must lie between 0 and 255.")
    tokens = Tokens.of(np.repeat(np.arange(len(documents)) + 1, documents)[None])
    first_segment = np.repeat(documents, documents) // 2 if prefix is None else prefix
    tokens = tokens.with_features(segment=(tokens.index >= first_segment).astype(int))
    # For XLNet's streams, every third token is a target, and they come in a fixed shuffle.
    order = 1 + np.random.default_rng(0).permutation(sum(documents))
    tokens = tokens.with_features(rank=order * (tokens.slot % 3 == 1), is_query=int(as_queries))
    grid = np.asarray(mask.grid(tokens, tokens, heads=head + 1))[0]
    return grid[min(head, len(grid) - 1)]


def as_text(grid: Bool[np.ndarray, "q k"]) -> str:
    return "\n".join(" ".join(row) for row in np.where(grid, "1", "."))


def as_image(grid: Bool[np.ndarray, "q k"]) -> Image.Image:
    cell = max(1, 512 // len(grid))
    pixels = np.where(grid[..., None], (31, 78, 140), (232, 236, 241)).astype(np.uint8)
    pixels = pixels.repeat(cell, 0).repeat(cell, 1)
    if cell >= 6:
        pixels[::cell] = pixels[:, ::cell] = 255
    return Image.fromarray(pixels)
