"""`load`: a workdir, a Hugging Face folder or a hub name."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from jax.sharding import Mesh

from pretrain_jax import files
from pretrain_jax.errors import UserError, require
from pretrain_jax.hub import bilm
from pretrain_jax.hub.classic import KINDS, kind_of
from pretrain_jax.hub.download import locate
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.hub.transformers_folder import open_folder
from pretrain_jax.hub.workdirs import open_workdir
from pretrain_jax.models import Model, Params
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.workdir import Workdir


class Loaded(NamedTuple):
    model: Model
    params: Params
    tokenizer: Tokenizer


def load(
    name: files.PathLike, *, mesh: Mesh | None = None, dtype: str = "float32", language: str = ""
) -> Loaded:
    """The model, its parameters and its tokenizer.

    The parameters go straight onto `mesh` (see `sharding.make_mesh`), or else onto the default
    device. They stay float32; `dtype` is what the model computes in.
    """
    return load_checkpoint(open_checkpoint(name, language), mesh, dtype)


def load_checkpoint(checkpoint: Checkpoint, mesh: Mesh | None, dtype: str) -> Loaded:
    model = checkpoint.model.clone(config=checkpoint.model.config.replace(dtype=dtype))
    return Loaded(model, checkpoint.read_params(mesh), checkpoint.tokenizer)


def open_checkpoint(name: files.PathLike | Checkpoint, language: str = "") -> Checkpoint:
    """`language` is that of the texts to come, for a model with language embeddings."""
    checkpoint = name if isinstance(name, Checkpoint) else _open(name)
    if not language:
        return checkpoint
    require(checkpoint.model.config.languages, "This model has no languages, so it takes none.")
    return checkpoint.configured(language=language)


def _open(name: files.PathLike) -> Checkpoint:
    path, _, task = str(name).rpartition("#")  # one task of a run on several
    name, task = (path, task) if path and not Path(name).exists() else (name, "")
    if kind := kind_of(name):
        raise UserError(
            f"{name} holds {KINDS[kind]}, and no network. Only `predict`, `evaluate` and `export` "
            "take it as their --model."
        )
    folder = locate(name, weights=True)
    if bilm.is_in(folder):
        return bilm.open_bilm(folder)
    require(
        (folder / "config.json").is_file(),
        f"{name} is neither a workdir nor a Hugging Face model: it has no config.json.",
    )
    workdir = Workdir(folder)
    require(not task or workdir.holds_a_run(), f"{name} is not a workdir, so it has no #{task}.")
    checkpoint = open_workdir(workdir, task) if workdir.holds_a_run() else open_folder(folder)
    ids, rows = checkpoint.tokenizer.vocab_size, checkpoint.model.config.vocab_size
    require(
        ids <= rows,
        f"The tokenizer of {name} has {ids:,} tokens, but its embedding table only {rows:,} rows.",
    )
    if role := checkpoint.model.family.opener:
        opener = checkpoint.tokenizer.special_id(role)
        return dataclasses.replace(checkpoint, model=checkpoint.model.clone(opener=opener))
    return checkpoint
