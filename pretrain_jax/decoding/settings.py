"""How to decode. The names mean what they mean in transformers."""

import dataclasses

from pretrain_jax.errors import require


@dataclasses.dataclass(frozen=True)
class Decoding:
    max_new_tokens: int = 50
    # Giving any of these three turns greedy search into sampling.
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0
    beams: int = 1
    length_penalty: float = 1.0  # beams are ranked by log-probability / length ** this
    early_stopping: bool = False  # stop once `beams` hypotheses have ended
    min_new_tokens: int = 0
    forced_first: int = -1  # an id, or -1
    forced_last: int = -1  # for text that reaches `max_new_tokens`

    def __post_init__(self) -> None:
        require(self.max_new_tokens >= 1, "max_new_tokens must be at least 1.")
        require((self.temperature or 0) >= 0, "temperature cannot be negative.")
        require(self.top_k is None or self.top_k >= 1, "top_k must be at least 1.")
        require(self.top_p is None or 0 < self.top_p <= 1, "top_p must lie in (0, 1].")
        require(self.repetition_penalty > 0, "repetition_penalty must be positive.")
        require(self.no_repeat_ngram >= 0, "no_repeat_ngram cannot be negative.")
        require(self.min_new_tokens >= 0, "min_new_tokens cannot be negative.")
        require(self.early_stopping in (True, False), "early_stopping is true or false.")
        require(self.beams >= 1, "beams must be at least 1.")
        require(self.beams == 1 or not self.samples, "Choose either beams or sampling.")

    @property
    def samples(self) -> bool:
        given = (self.temperature, self.top_k, self.top_p) != (None, None, None)
        return given and self.temperature != 0
