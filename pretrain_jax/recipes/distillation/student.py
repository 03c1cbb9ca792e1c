"""The student before its first step: its shape, and the weights that it gets from its teacher."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax import files, sharding
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.hub.table import by_layer, turns
from pretrain_jax.layers.config import COMPUTE_FIELDS, TRAINING_FIELDS
from pretrain_jax.models import FAMILIES, Family, Model, Params
from pretrain_jax.recipes.distillation.settings import Distillation
from pretrain_jax.recipes.recipe import model_fields

_SIZES = ("layers", "width", "heads", "mlp_ratio", "dropout", "attention_dropout")
_TABLES = [f"transformer/embeddings/{name}" for name in ("tokens", "positions", "segments")]


def reads_alike(a: Family, b: Family) -> bool:
    """A student and its teacher get the same rows of tokens."""
    names = "single pair tuned_pair target summary is_decoder".split()
    return all(getattr(a, name) == getattr(b, name) for name in names)


def with_student(
    config: ConfigDict, overrides: Mapping[str, Any], teacher: Model, start: Checkpoint | None
) -> ConfigDict:
    """Applies what follows from the teacher, or what `start` fixes, and then the overrides."""
    asked = configs.override(config, overrides)
    fields = model_fields(start.model).to_dict() if start else _inherited(asked, teacher)
    taken = {f"model.{name}": value for name, value in fields.items() if name not in COMPUTE_FIELDS}
    config = configs.override(configs.override(config, taken), overrides)
    for name in fields.keys() - {*COMPUTE_FIELDS, *TRAINING_FIELDS} if start else ():
        is_same = config.model[name] == fields[name]
        require(is_same, f"--from fixes config.model.{name} at {fields[name]!r}.")
    require(
        reads_alike(choose("model family", config.model.family, FAMILIES), teacher.family),
        f"A {config.model.family} student lays out its text otherwise than a "
        f"{teacher.family.name} teacher. Choose a student of the teacher's family.",
    )
    return config


def _inherited(config: ConfigDict, teacher: Model) -> dict[str, Any]:
    plan, own, theirs = Distillation.of(config), config.model, model_fields(teacher).to_dict()
    if plan.start == "layers":
        kept = ("family", "segments") if teacher.family.name == plan.kin else ()
        layers = min(own.layers, max(1, teacher.config.layers // 2))
        return theirs | {name: own[name] for name in kept} | {"layers": layers}
    names = ["max_length", *plan.inherits, *["position_offset"] * (own.family == theirs["family"])]
    fields = {name: choose("field in distill.inherits", name, theirs) for name in names}
    if own.bottleneck or reads_alike(choose("model family", own.family, FAMILIES), teacher.family):
        return fields
    # It is then a small model of the teacher's family.
    sizes = {name: own[name] for name in _SIZES} | {"embed_width": 0, "head_width": 0}
    return theirs | sizes | {"encoder_layers": min(own.layers, theirs["encoder_layers"])} | fields


def check_layers(name: str, layers: Sequence[int], ours: int, theirs: int) -> None:
    require(
        len(layers) == ours,
        f"distill.{name} names {len(layers)} layer(s), but the student has {ours}.",
    )
    require(
        all(0 <= n < theirs for n in layers),
        f"distill.{name} is {','.join(map(str, layers))}, but the teacher's layers are "
        f"0 to {theirs - 1}.",
    )


def spread(ours: int, theirs: int) -> list[int]:
    """From the first to the last: 6 of 12 are DistilBERT's 0, 2, 4, 7, 9 and 11."""
    require(ours <= theirs, f"The student has {ours} layers to fill, and the teacher {theirs}.")
    return np.linspace(0, theirs - 1, ours).round().astype(int).tolist()


def given_student(start: Checkpoint, teacher: Checkpoint) -> Checkpoint:
    ours, theirs = (model.tokenizer.backend.get_vocab() for model in (start, teacher))
    differing = [token for token, id_ in ours.items() if theirs.get(token) != id_]
    require(
        not differing,
        f"The teacher has another vocabulary than {start.folder}: it lacks {len(differing):,} of "
        f"the student's {len(ours):,} tokens, or gives them other ids. Leave out --from.",
    )
    return dataclasses.replace(
        start, fingerprint=lambda: files.fingerprint(teacher.fingerprint(), start.fingerprint())
    )


def new_student(config: ConfigDict, model: Model, teacher: Checkpoint) -> Checkpoint:
    """`model` as a checkpoint, from which `pretrain` and `finetune` start as from any other."""
    plan, shape, wide = Distillation.of(config), model.config, teacher.model.config
    stacks = {}  # for each stack of layers, the teacher's that it starts as
    if plan.start == "layers":
        copied = plan.copied_layers or spread(shape.layers, wide.layers)
        check_layers("copied_layers", copied, shape.layers, wide.layers)
        stacks = {
            "transformer": [0] if wide.share_layers else copied,
            "encoder": spread(shape.encoder_layers, wide.encoder_layers),
            "source_encoder": spread(shape.source_layers, wide.source_layers),
        }
        for name in ("masks", "rotary_bases", "hash_rounds"):  # a layer brings its own
            each = by_layer(getattr(wide, name), wide)
            shape = shape.replace(**{name: turns([each[n] for n in copied])})
        require(
            all(getattr(shape, n) == getattr(wide, n) for n in ("width", "heads", "head_size"))
            and shape.mlp_width <= wide.mlp_width,
            f"The teacher's layers are {wide.width} wide, with {wide.heads} heads and MLPs of "
            f"{wide.mlp_width}, and do not fit the student. Set distill.start=embeddings.",
        )
        model = model.clone(config=shape)

    def first(theirs: Params) -> Params:
        fresh = flatten_dict(model.init_params(jax.random.key(config.seed))["params"], sep="/")
        offered = _offered(flatten_dict(theirs, sep="/"), fresh, stacks)
        taken = {p: a for p, a in offered.items() if p in fresh and a.shape == fresh[p].shape}
        return {"params": unflatten_dict(fresh | taken, sep="/")}

    def read_params(mesh: Mesh | None) -> Params:
        theirs = {} if plan.start == "random" else teacher.read_params(mesh)["params"]
        layout = sharding.shardings(sharding.place(mesh, model.shapes()))
        return jax.jit(first, out_shardings=layout)(theirs)

    return Checkpoint(teacher.folder, model, teacher.tokenizer, read_params, teacher.fingerprint)


def _offered(theirs: Params, fresh: Params, stacks: Mapping[str, Sequence[int]]) -> Params:
    """The teacher's arrays under the student's paths, made smaller where that can be done."""
    offered = {path: jnp.copy(array) for path, array in theirs.items() if "/layer_" not in path}
    for path, like in fresh.items() if stacks else ():
        if found := re.search(r"(\w+)/layer_(\d+)/", path):
            source = path.replace(found[0], f"{found[1]}/layer_{stacks[found[1]][int(found[2])]}/")
            if source in theirs:
                offered[path] = _strongest_units(theirs, source, like.shape)
    tokens, positions, segments = _TABLES
    if segments not in fresh and {segments, positions} <= offered.keys():
        offered[positions] += offered[segments][0]  # which every token of a single text had
    if tokens in offered and (width := fresh[tokens].shape[1]) < offered[tokens].shape[1]:
        axes = _principal_axes(offered[tokens], width)
        tables = [p for p in _TABLES if p in offered and p in fresh and fresh[p].shape[1] == width]
        offered |= {p: offered[p] @ axes for p in tables if offered[p].shape[1] == len(axes)}
    return offered


def _strongest_units(theirs: Params, path: str, shape: tuple[int, ...]) -> Array:
    """A narrower MLP keeps the units whose outputs are largest."""
    array, (mlp, name, _) = theirs[path], path.rsplit("/", 2)
    if array.shape == shape or f"{mlp}/down/weight" not in theirs:
        return jnp.copy(array)
    axis = int(name == "down")
    _, units = jax.lax.top_k(jnp.square(theirs[f"{mlp}/down/weight"]).sum(0), shape[axis])
    return array.take(units, axis)


def _principal_axes(table: Float[Array, "vocab width"], count: int) -> Float[Array, "width count"]:
    centred = table - table.mean(0)
    return jnp.linalg.eigh(centred.T @ centred)[1][:, -count:]
