"""Writes the shards of a prepared corpus, and the metadata that makes them a TFDS data set."""

from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from pretrain_jax.data.corpus import CHUNK, features
from pretrain_jax.text.boundaries import Passage


def _names(folder: Path, split: str | None = None) -> Any:
    return tfds.core.ShardedFileTemplate(
        data_dir=folder,
        template="{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}",
        dataset_name="corpus",
        split=split,
        filetype_suffix="array_record",
    )


class SplitWriter:
    def __init__(self, folder: Path, split: str, shards: list[int]) -> None:
        """`shards` holds the sizes of finished shards, and grows as more are finished."""
        self.names, self.shards, self.features = _names(folder, split), shards, features()
        self.file: Any = None
        self.size = 0
        self.rest = Passage.join([])

    def add(self, passage: Passage) -> None:
        text = Passage.join([self.rest, passage])
        whole = len(text.ids) // CHUNK * CHUNK
        for start in range(0, whole, CHUNK):
            self._write(text.cut(start, start + CHUNK))
        self.rest = text.cut(whole, len(text.ids))

    def finish_shard(self) -> None:
        if len(self.rest.ids):
            self._write(self.rest)
        if self.file is not None:
            self.file.close()
            self.shards.append(self.size)
        self.file, self.size, self.rest = None, 0, Passage.join([])

    def _write(self, chunk: Passage) -> None:
        if self.file is None:
            path = self.names.sharded_filepath(shard_index=len(self.shards), num_shards=None)
            self.file = ArrayRecordWriter(str(path), "group_size:1,zstd:1")
        self.file.write(self.features.serialize_example(chunk._asdict()))
        self.size += len(chunk.ids)


def write_tfds_metadata(folder: Path, shards: dict[str, list[int]]) -> None:
    splits = [
        tfds.core.SplitInfo(split, [-(-n // CHUNK) for n in sizes], 0, _names(folder, split))
        for split, sizes in shards.items()
        if sizes
    ]
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=features(),
        split_infos=splits,
        version="1.0.0",
        filename_template=_names(folder),
        check_data=False,
    )
