"""Text from a TFDS data set: `tfds:NAME`, or `tfds:FOLDER` for one built anywhere."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pretrain_jax import files
from pretrain_jax.data.readers import pieces, text_field
from pretrain_jax.errors import UserError, require

PREFIX = "tfds:"


def _builder(name: str) -> Any:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder, registered

    name = name.removeprefix(PREFIX)
    if Path(name, "dataset_info.json").exists():
        return tfds.builder_from_directory(name)
    try:
        return read_only_builder.builder_from_files(name)
    except registered.DatasetNotFoundError:
        pass
    except ValueError as error:
        raise UserError(f"{PREFIX}{name}: {str(error).splitlines()[0]}") from None
    require(
        name.split("/")[0].split(":")[0] in tfds.list_builders(with_community_datasets=False),
        f"No TFDS data set {name!r} is in the catalogue or under TFDS_DATA_DIR.",
    )
    try:
        builder = tfds.builder(name, file_format="array_record")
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


def read_documents(name: str, field: str = "") -> Iterator[str]:
    """The `train` split, or the only one."""
    builder = _builder(name)
    splits = list(builder.info.splits)
    require("train" in splits or len(splits) == 1, f"{name} has no train split, only {splits}.")
    require(
        getattr(builder.info.file_format, "value", "") in ("array_record", "parquet"),
        f"{name} is stored as TFRecord, which needs TensorFlow. "
        "Build it with file_format='array_record'.",
    )
    key = text_field(builder.info.features.keys(), field, name)
    for example in builder.as_data_source("train" if "train" in splits else splits[0]):
        text = example[key]
        require(
            isinstance(text, bytes | str), f"{name}: {key!r} is not text. Name one with --text."
        )
        yield from pieces(text if isinstance(text, str) else text.decode(errors="replace"))
