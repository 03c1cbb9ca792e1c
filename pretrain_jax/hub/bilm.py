"""ELMo as it was released: a folder with an options file and HDF5 weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh

from pretrain_jax import files, sharding
from pretrain_jax.errors import UserError, require
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.models import ELMO, Model, Params
from pretrain_jax.models.elmo import ELMoConfig
from pretrain_jax.text import vocabulary
from pretrain_jax.text.loading import with_roles


def is_in(folder: Path) -> bool:
    return any(_found(folder)) and not (folder / "config.json").exists()


def _found(folder: Path) -> tuple[list[Path], list[Path]]:
    return sorted(folder.glob("*options.json")), sorted(
        [*folder.glob("*.hdf5"), *folder.glob("*.h5")]
    )


def open_bilm(folder: Path) -> Checkpoint:
    """The release has no output layer and no vocabulary, and needs neither to give vectors."""
    options, weights = _found(folder)
    require(
        len(options) == len(weights) == 1,
        f"An ELMo is a folder with one *options.json and one *.hdf5. {folder} has {len(options)} "
        f"and {len(weights)}.",
    )
    model = Model(ELMO, _config(options[0]))

    def read_params(mesh: Mesh | None) -> Params:
        layout = flatten_dict(sharding.place(mesh, model.shapes())["params"]["elmo"], sep="/")
        arrays = _arrays(weights[0], model.config)
        for path in sorted({*layout, *arrays}):
            fits = path in layout and path in arrays and arrays[path].shape == layout[path].shape
            require(fits, f"{weights[0]} and {options[0].name} disagree about {path}.")
        placed = {
            path: jax.make_array_from_callback(like.shape, like.sharding, arrays[path].__getitem__)
            for path, like in layout.items()
        }
        return {"params": {"elmo": unflatten_dict(placed, sep="/")}}

    def fingerprint() -> str:
        return files.fingerprint([files.file_fingerprint(path) for path in options + weights])

    tokenizer = with_roles(vocabulary.word_backend([], lowercase=False), {})
    return Checkpoint(folder, model, tokenizer, read_params, fingerprint)


def _config(path: Path) -> ELMoConfig:
    options = files.read_json(path)
    try:
        lstm, cnn = options["lstm"], options["char_cnn"]
        return ELMoConfig(
            vocab_size=len(vocabulary.SPECIAL),
            layers=lstm.get("n_layers", 1),
            width=lstm["projection_dim"],
            cells=lstm["dim"],
            cell_clip=float(lstm.get("cell_clip") or 0),
            output_clip=float(lstm.get("proj_clip") or 0),
            residual=lstm["use_skip_connections"],
            word_length=cnn["max_characters_per_token"],
            character_width=cnn["embedding"]["dim"],
            spans=tuple(span for span, _ in cnn["filters"]),
            channels=tuple(channels for _, channels in cnn["filters"]),
            activation=cnn["activation"],
            highways=cnn.get("n_highway") or 0,
        )
    except KeyError as error:
        raise UserError(f"{path} is not the options file of an ELMo: it lacks {error}.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} has a value that no ELMo can have: {error}") from None


def _arrays(path: Path, config: ELMoConfig) -> dict[str, np.ndarray]:
    import h5py

    try:
        with h5py.File(path, "r") as file:

            def read(name: str) -> np.ndarray:
                require(name in file, f"{path} lacks {name}. Do its options belong to it?")
                return np.asarray(file[name], np.float32)

            return dict(_renamed(read, config))
    except OSError as error:
        raise UserError(f"Cannot read {path} as HDF5: {error}") from None


def _renamed(read: Any, config: ELMoConfig) -> Iterator[tuple[str, np.ndarray]]:
    """TensorFlow keeps matrices as [inputs, outputs]."""
    yield "spelling/characters", read("char_embed")
    for n in range(len(config.spans)):
        kernel = read(f"CNN/W_cnn_{n}")
        yield f"spelling/filter_{n}/weight", kernel.reshape(-1, kernel.shape[-1]).T
        yield f"spelling/bias_{n}", read(f"CNN/b_cnn_{n}")
    for n in range(config.highways):
        yield f"highway_{n}/gate/weight", read(f"CNN_high_{n}/W_carry").T
        yield f"highway_{n}/gate_bias", read(f"CNN_high_{n}/b_carry")
        yield f"highway_{n}/transform/weight", read(f"CNN_high_{n}/W_transform").T
        yield f"highway_{n}/transform/bias", read(f"CNN_high_{n}/b_transform")
    if sum(config.channels) != config.width:
        yield "project/weight", read("CNN_proj/W_proj").T
        yield "project/bias", read("CNN_proj/b_proj")
    for direction, name in enumerate(("forward", "backward")):
        for n in range(config.layers):
            cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{n}/LSTMCell"
            weight = _gates(read(f"{cell}/W_0").T, 0)
            yield f"{name}_{n}/input", weight[:, : config.width]
            yield f"{name}_{n}/recurrent", weight[:, config.width :]
            yield f"{name}_{n}/bias", _gates(read(f"{cell}/B"), 1)
            if config.width < config.cells:
                yield f"{name}_{n}/projection", read(f"{cell}/W_P_0").T


def _gates(array: np.ndarray, forget_bias: float) -> np.ndarray:
    """TensorFlow has the candidate before the forget gate, and adds 1 to that gate at each step."""
    admit, candidate, keep, show = np.array_split(array, 4)
    return np.concatenate([admit, keep + forget_bias, candidate, show])
