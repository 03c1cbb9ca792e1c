"""The one Transformer."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from pretrain_jax.attention import Tokens
from pretrain_jax.attention.tokens import join
from pretrain_jax.errors import require
from pretrain_jax.layers.cache import Encoded
from pretrain_jax.layers.embeddings import Embeddings
from pretrain_jax.layers.stack import Output, Stack
from pretrain_jax.noise import Noise
from pretrain_jax.sharding import constrain


class Transformer(Stack):
    has_table: bool = True  # without a token table, it takes vectors in place of ids

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.embeddings = Embeddings(config, self.has_table)
        plain = config.replace(masks=("full()",), encoder_layers=0, source_layers=0)
        if config.encoder_layers:
            self.encoder = Transformer(plain.replace(layers=config.encoder_layers), has_table=False)
        if config.source_layers:
            self.source_encoder = Transformer(plain.replace(layers=config.source_layers))

    def __call__(
        self,
        ids: Int[Array, "batch n"] | Float[Array, "batch n width"],
        tokens: Tokens | None = None,
        *,
        key: Key[Array, "*batch"] | Noise | None = None,
        queries: Tokens | None = None,
        **options: Any,
    ) -> Output:
        """`key` turns dropout on, and the other options are those of `Stack.run`.

        `queries` are XLNet's second stream: places that see tokens but hold none. The last
        states are then theirs.
        """
        config, (batch, length) = self.config, ids.shape[:2]
        if tokens is None:
            require(length <= config.max_length, f"{length} tokens exceed {config.max_length}.")
            tokens = Tokens.plain(batch, length)
        if config.positions == "relative" and config.segments and "segment" not in tokens.features:
            tokens = tokens.with_features(segment=0)
        if self.is_initializing():  # a config's masks may ask for these
            tokens = tokens.with_features(segment=0, rank=0, is_query=0)
        noise = Noise.of(key, batch)
        x = self.embeddings(ids, tokens, noise.at(0))
        if queries is not None:
            x, tokens = join((x, tokens), (self.embeddings.blank(queries, noise.at(-3)), queries))
            options["keyless"] = queries.slot.shape[1]
        if not (extra := config.extra_tokens):
            return self.run(constrain(x, "batch"), tokens, noise, **options)
        x = constrain(join(self.embeddings.extra(batch), x), "batch")
        output = self.run(x, _after_extra(tokens, extra), noise, **options)
        layers = tuple(states[:, extra:] for states in output.layers)
        return output._replace(states=layers[-1], layers=layers)

    def encode(
        self, ids: Int[Array, "batch k"], tokens: Tokens, key: Key[Array, "*batch"] | None = None
    ) -> Encoded:
        """The `source` of an encoder-decoder. A document there is seen by the one of its number."""
        return Encoded(self.read(ids, tokens, key).states, tokens)

    def read(
        self,
        ids: Int[Array, "batch n"],
        tokens: Tokens,
        key: Key[Array, "*batch"] | None = None,
        **options: Any,
    ) -> Output:
        """Runs the layers that read a text: the encoder, if there is one."""
        if not self.config.encoder_layers:
            return self(ids, tokens, key=key, **options)
        noise = Noise.of(key, len(ids))
        if self.config.source_layers:
            vectors = self.source_encoder(ids, tokens, key=noise.at(-5)).states
        else:
            vectors = self.embeddings.vectors(ids)
        return self.encoder(vectors, tokens, key=noise.at(-4), **options)


def _after_extra(tokens: Tokens, count: int) -> Tokens:
    """Extra tokens join a row's document. It must be the only one, and start in the first slot."""
    features = jax.tree.map(lambda x: jnp.pad(x, [(0, 0), (count, 0)]), tokens.features)
    document = jnp.hstack([jnp.tile(tokens.document.max(1, keepdims=True), count), tokens.document])
    return Tokens.of(document, **features)
