"""A Hugging Face model's generation settings, in both directions.

Whether to sample or to use beams is the caller's choice, so those two are not read.
"""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pretrain_jax import files

FILE = "generation_config.json"
_KEYS = {
    "max_new_tokens": "max_new_tokens",
    "min_new_tokens": "min_new_tokens",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "forced_first": "forced_bos_token_id",
    "forced_last": "forced_eos_token_id",
}
_NOT_IMPLEMENTED = ("bad_words_ids", "suppress_tokens", "encoder_no_repeat_ngram_size")


def read_settings(folder: Path, config: Mapping[str, Any], has_encoder: bool) -> dict[str, Any]:
    """Older models keep them in their config."""
    theirs = files.read_json(folder / FILE) if (folder / FILE).exists() else config
    if ignored := [key for key in _NOT_IMPLEMENTED if theirs.get(key)]:
        warnings.warn(f"This model's {', '.join(ignored)} is not implemented.", stacklevel=1)
    ours = {field: theirs[key] for field, key in _KEYS.items() if theirs.get(key) is not None}
    if not has_encoder:
        return {name: value for name, value in ours.items() if not name.startswith("forced")}
    # These lengths count the token that opens the decoder. 20 is the default of a missing one.
    for field, key, unset in (
        ("min_new_tokens", "min_length", 0),
        ("max_new_tokens", "max_length", 20),
    ):
        if (theirs.get(key) or unset) != unset:
            ours.setdefault(field, theirs[key] - 1)
    return ours


def write_settings(folder: Path, config: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    ids = {
        key: value
        for key, value in config.items()
        if key.endswith("_token_id") and key != "sep_token_id"
    }
    files.write_json(folder / FILE, ids | {_KEYS[field]: value for field, value in ours.items()})
