"""Any model's word vectors: loading them, and writing them in word2vec's formats."""

from pathlib import Path
from typing import Any

import numpy as np

from pretrain_jax import files
from pretrain_jax.classic.vectors import Vectors, linear_map
from pretrain_jax.data import readers
from pretrain_jax.data.vectors import SUFFIXES, can_hold, write_vectors
from pretrain_jax.data.word_lists import read_dictionary
from pretrain_jax.errors import require
from pretrain_jax.hub.classic import KINDS, kind_of, open_classic


def load_vectors(name: Any, encoding: str = "utf-8", limit: int | None = None) -> Vectors:
    """From a vector file, a workdir of vectors, or the embedding table of any other model.

    A model may also be given as `load` returns it. `limit` keeps only the first words.
    """
    require(limit is None or limit >= 1, "--limit must be at least 1.")
    if isinstance(name, Vectors):
        return Vectors(name.words[:limit], name.matrix[:limit]) if limit else name
    if kind := kind_of(name):
        require(kind == "vectors", f"{name} holds {KINDS[kind]}, which has no word vectors.")
        return open_classic(name, encoding, limit).model
    from pretrain_jax.hub import checkpoint

    model, params, tokenizer = name if isinstance(name, tuple) else checkpoint.load(name)
    tree = params["params"]
    backbone = tree.get(getattr(model, "backbone_name", ""), {})
    table = tree.get("embedding", backbone.get("embeddings", {}).get("tokens"))
    require(table is not None, "This model has no table of word vectors.")
    if "unseen" in backbone:  # a small model keeps the words that its training lacked apart
        table = np.vstack([table, backbone["unseen"]["tokens"]])
    ids = sorted(tokenizer.backend.get_vocab().values())[:limit]
    return Vectors(list(map(tokenizer.piece, ids)), np.asarray(table, np.float32)[ids])


def load(name: files.PathLike, **options: Any) -> Any:
    """The model, its parameters and its tokenizer. For a network's options see `checkpoint.load`.

    Word vectors come as a `flax.linen.Embed`, with zeros for unknown words and special tokens.
    A count model comes as its counts, no parameters, and a `Classic`, which looks up words.
    """
    from pretrain_jax.hub import checkpoint

    if not (kind := kind_of(name)):
        return checkpoint.load(name, **options)
    import flax.linen as nn
    import jax

    from pretrain_jax import sharding
    from pretrain_jax.text.loading import with_roles
    from pretrain_jax.text.vocabulary import word_backend

    opened = open_classic(name)
    if kind != "vectors":
        return opened.model, {}, opened
    tokenizer = with_roles(word_backend(opened.words, opened.splitting.lowercase), {})
    table = np.zeros((tokenizer.vocab_size, opened.model.matrix.shape[1]), np.float32)
    ids: Any = list(map(tokenizer.backend.token_to_id, opened.index))
    table[ids] = opened.model.matrix[list(opened.index.values())]
    placed = jax.device_put(table, sharding.place(options.get("mesh"), table).sharding)
    model: Any = nn.Embed(len(table), table.shape[1], dtype=options.get("dtype"))
    return checkpoint.Loaded(model, {"params": {"embedding": placed}}, tokenizer)


def is_vector_export(source: Any, to: files.PathLike) -> bool:
    return readers.suffix(Path(to)) in SUFFIXES or bool(kind_of(source))


def export_vectors(
    source: Any,
    to: files.PathLike,
    *,
    format: str = "",
    limit: int | None = None,
    encoding: str = "utf-8",
    align_to: Any = None,
    dictionary: files.PathLike | None = None,
    orthogonal: bool = True,
) -> dict[str, Any]:
    """`format` is "text", "binary" or "glove", and by default follows the file's suffix.

    With `align_to` and a `dictionary`, the vectors are first mapped into that model's space.
    """
    path = Path(to).expanduser()
    readers.require_new(to)
    require((align_to is None) == (dictionary is None), "--align-to and --dictionary go together.")
    format = format or SUFFIXES.get(readers.suffix(path), "text")
    pairs = read_dictionary(Path(dictionary), encoding) if dictionary else []
    words, matrix = vectors = load_vectors(source, encoding, limit)
    aligned = {}
    if pairs:
        mapping, known = linear_map(vectors, load_vectors(align_to, encoding), pairs, orthogonal)
        matrix, aligned = matrix @ mapping, {"pairs": known, "coverage": known / len(pairs)}
    kept = [row for row, word in enumerate(words) if can_hold("text", word)]  # no line breaks
    write_vectors(path, [words[row] for row in kept], matrix[kept], format)
    sizes = {"words": len(kept), "left_out": len(words) - len(kept), "width": matrix.shape[1]}
    return {"file": str(to), "format": format, **sizes, **aligned}
