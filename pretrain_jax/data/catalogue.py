"""Text from a TFDS data set: `tfds:NAME`, or `tfds:FOLDER` for one built anywhere."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pretrain_jax import files
from pretrain_jax.data.readers import text_field
from pretrain_jax.errors import UserError, require

PREFIX = "tfds:"


def _builder(name: str) -> Any:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder, registered

    name = name.removeprefix(PREFIX).partition("#")[0]
    root = os.environ.get("TFDS_DATA_DIR")  # TFDS itself reads this only when it is imported
    if Path(name, "dataset_info.json").exists():
        return tfds.builder_from_directory(name)
    try:
        return read_only_builder.builder_from_files(name, data_dir=root)
    except registered.DatasetNotFoundError:
        pass
    except ValueError as error:
        raise UserError(f"{PREFIX}{name}: {str(error).splitlines()[0]}") from None
    require(
        name.split("/")[0].split(":")[0] in tfds.list_builders(with_community_datasets=False),
        f"No TFDS data set {name!r} is in the catalogue or under TFDS_DATA_DIR.",
    )
    try:
        builder = tfds.builder(name, data_dir=root, file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except Exception as error:  # each data set's own code runs here
        raise UserError(f"TFDS could not build {name}: {str(error).splitlines()[0]}") from None
    return builder


def fingerprint(name: str) -> str:
    """Of the data set's records, since a data set of one's own can change under one version."""
    paths = sorted(path for path in Path(_builder(name).data_dir).iterdir() if path.is_file())
    return files.fingerprint(*map(files.file_fingerprint, paths))


def _examples(name: str) -> tuple[Any, Any]:
    """The features, and the split after a `#`: by default `train`, or the only one."""
    builder, split = _builder(name), name.partition("#")[2]
    splits = list(builder.info.splits)
    split = split or (splits[0] if len(splits) == 1 else "train")
    require(split in splits, f"{name} has no {split} split. Add #SPLIT, from: {', '.join(splits)}.")
    require(
        getattr(builder.info.file_format, "value", "") in ("array_record", "parquet"),
        f"{name} is stored as TFRecord, which needs TensorFlow. "
        "Build it with file_format='array_record'.",
    )
    return builder.info.features, builder.as_data_source(split)


def read_texts(name: str, field: str = "") -> Iterator[str]:
    features, examples = _examples(name)
    key = text_field(features.keys(), field, name)
    for example in examples:
        text = _plain(example[key])
        require(isinstance(text, str), f"{name}: {key!r} is not text. Name one with --text.")
        yield text


def read_records(name: str) -> Iterator[dict[str, Any]]:
    features, examples = _examples(name)
    names = {key: getattr(features[key], "names", []) for key in features}
    for example in map(_plain, examples):
        yield {k: named(v, names[k]) if names[k] else v for k, v in example.items()}


def named(value: Any, names: list[str]) -> Any:
    """A label's name, or a list of them. Test sets have -1 for a label that is withheld."""
    if isinstance(value, list):
        return [named(item, names) for item in value]
    return names[value] if value in range(len(names)) else None


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value
