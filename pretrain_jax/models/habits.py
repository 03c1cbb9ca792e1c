"""What a trained model expects of those who use it, beyond its shape."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Habits:
    prompt: str = ""  # the layout of a prompt, for a model that was trained to answer one
    prefix: str = ""  # text that comes before each prompt
    pooling: str = "summary"  # what its classifier reads; or "mean"
    decoding: tuple[tuple[str, Any], ...] = ()  # its own defaults for fields of `Decoding`

    def __post_init__(self) -> None:
        object.__setattr__(self, "decoding", tuple(dict(self.decoding).items()))
