"""A model on disk, known by its shape before any weight is read."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from pretrain_jax.models import Model, Params
from pretrain_jax.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    folder: Path
    model: Model
    tokenizer: Tokenizer
    read_params: Callable[[Mesh | None], Params]  # without a mesh, onto the default device
    fingerprint: Callable[[], str]
    record: dict[str, Any] = dataclasses.field(default_factory=dict)  # a workdir's config.json

    def configured(self, **fields: Any) -> "Checkpoint":
        """With other values in fields that leave the weights' shapes alone."""
        model = self.model.clone(config=self.model.config.replace(**fields))
        return dataclasses.replace(self, model=model)
