"""`finetune --model new:NAME`: a small backbone, made for the words of the training data."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax import files, sharding
from pretrain_jax.data.items import Item
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.checkpoint import open_checkpoint
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.hub.transfer import with_vectors
from pretrain_jax.hub.vectors import load_vectors
from pretrain_jax.models import SMALL, Model, Params
from pretrain_jax.text import vocabulary
from pretrain_jax.text.characters import require_words
from pretrain_jax.text.loading import with_roles
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.logs import say

PREFIX = "new:"
GROUPS = ("new", "vectors", "elmo", "cove")  # of a fine-tuning config; only a new model reads them


def is_new(model: object) -> bool:
    return isinstance(model, str) and model.startswith(PREFIX)


def open_origin(model: Any, language: str, items: Sequence[Item], config: ConfigDict) -> Checkpoint:
    """The model that fine-tuning starts from: a new one, or a stored one."""
    if is_new(model):
        return open_checkpoint(_new_model(model.removeprefix(PREFIX), items, config), language)
    usual = configs.get_config("finetune")
    for group in GROUPS:
        require(
            config[group] == usual[group],
            f"config.{group} is for a new model, such as --model {PREFIX}bilstm.",
        )
    return open_checkpoint(model, language)


def _new_model(name: str, items: Sequence[Item], config: ConfigDict) -> Checkpoint:
    family = choose("new model", name, {family.name: family for family in SMALL})
    frozen = {
        kind: _frozen(kind, config[kind].file) for kind in ("elmo", "cove") if config[kind].file
    }
    require(
        "elmo" in frozen or (config.elmo.at, config.elmo.top) == (("input",), False),
        "Give the ELMo to use, with --config.elmo.file=FOLDER.",
    )
    fields = {name: value for name, value in config.new.items() if value != -1}
    fields |= {kind: part.model.config for kind, part in frozen.items()}
    fields |= {"elmo_at": config.elmo.at, "elmo_top": config.elmo.top}
    words, matrix, given = [], None, config.vectors  # type: list[str], Any, ConfigDict
    if given.file:
        require(given.limit > 0, "config.vectors.limit must be positive.")
        words, matrix = load_vectors(given.file, given.encoding, given.limit)
        width = fields.setdefault("embed_width", matrix.shape[1])
        require(width == matrix.shape[1], "The vectors fix the width. Leave out new.embed_width.")
        fields["fixed_table"] = not given.tuned
    texts = [t for i in items for t in (*(i.words or [i.text]), i.pair or "", *i.choices)]
    tokenizer, fields["unseen"] = _tokenizer(texts, words, frozen.get("cove"))
    if words:
        _report_coverage(texts, words, given.file)
    model = Model(family, family.config.replace(vocab_size=tokenizer.vocab_size, **fields))

    def read_params(mesh: Mesh | None) -> Params:
        kept = {
            ("params", model.backbone_name, kind, *path): array
            for kind, part in frozen.items()
            for path, array in flatten_dict(
                part.read_params(mesh)["params"][part.model.backbone_name]
            ).items()
        }

        def init(kept: dict[tuple[str, ...], jax.Array]) -> Params:
            fresh = flatten_dict(model.init_params(jax.random.key(config.seed)))
            return unflatten_dict({path: kept.get(path, fresh[path]) for path in fresh})

        layout = sharding.shardings(sharding.place(mesh, model.shapes()))
        params = jax.jit(init, out_shardings=layout)(kept)
        return with_vectors(params, model, tokenizer, words, matrix) if words else params

    def fingerprint() -> str:
        vectors = (words, hashlib.sha256(matrix.tobytes()).hexdigest()) if words else None
        return files.fingerprint(vectors, [part.fingerprint() for part in frozen.values()])

    return Checkpoint(Path(PREFIX + name), model, tokenizer, read_params, fingerprint)


def _frozen(kind: str, name: str) -> Checkpoint:
    checkpoint = open_checkpoint(name)
    found = checkpoint.model.family.name
    require(found == kind, f"config.{kind}.file: {name} holds a {found} model, not {kind}.")
    return checkpoint


def _is_lowercase(words: Sequence[str]) -> bool:
    """Lowercased vectors may still have a few entries like UNK."""
    return sum(word != word.lower() for word in words) < len(words) / 100


def _tokenizer(
    texts: list[str], with_vectors: list[str], cove: Checkpoint | None
) -> tuple[Tokenizer, int]:
    """Also returns how many words at its end are there only for their vectors.

    A word that training has only once, and that has no vector, stands for the unknown ones.
    """
    first, lowercase = [], _is_lowercase(with_vectors)
    if cove:
        require_words(cove.tokenizer, "CoVe under another model")
        first = list(map(cove.tokenizer.piece, range(cove.tokenizer.vocab_size)))
        lowercase = cove.tokenizer.backend.normalizer is not None
        is_ours = first[: len(vocabulary.SPECIAL)] == vocabulary.SPECIAL
        require(is_ours, f"The words of {cove.folder} must begin with {vocabulary.SPECIAL}.")
    counts = vocabulary.count_words(texts, lowercase)
    first += vocabulary.frequent_words(texts, lowercase, least=2)
    first += [word for word in with_vectors if word in counts]
    tokenizer = with_roles(vocabulary.word_backend([*first, *with_vectors], lowercase), {})
    return tokenizer, tokenizer.vocab_size - len({*vocabulary.SPECIAL, *first})


def _report_coverage(texts: list[str], words: list[str], path: str) -> None:
    counts, known = vocabulary.count_words(texts, True), {word.lower() for word in words}
    share = sum(n for word, n in counts.items() if word in known) / max(1, counts.total())
    message = f"{path} has vectors for {share:.0%} of the training text's words."
    require(share >= 0.1, f"{message} Choose vectors of its language.")
    say(message)
