"""What the trainers of word vectors and of count models share: config, corpus and workdir."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax import files
from pretrain_jax.data.lexicons import SEGMENTERS, Splitting, check_segmenter
from pretrain_jax.data.parts import Mixture, find_parts
from pretrain_jax.data.sources import Data, Source
from pretrain_jax.data.word_stream import WordStream, count_words
from pretrain_jax.errors import require
from pretrain_jax.hub.classic import WORDS_FILE
from pretrain_jax.training import runs
from pretrain_jax.training.logs import say
from pretrain_jax.workdir import Workdir

MAX_WINDOW = 100
NO_PAIRS = (
    "This text gives no pair of words to learn from. A line needs two words that occur "
    "corpus.min_count times or more"
)


def word_config(trainer: str, min_count: int = 5, **fields: Any) -> ConfigDict:
    corpus = dataclasses.asdict(Splitting()) | {"min_count": min_count, "max_words": 2_000_000}
    return ConfigDict({"trainer": trainer, "corpus": corpus, **fields})


def at_least(config: ConfigDict, least: float, names: str) -> None:
    fields = configs.flatten(config.to_dict())
    for name in names.split():
        require(fields.get(name, least) >= least, f"config.{name} must be at least {least}.")


@dataclasses.dataclass
class WordRun:
    config: ConfigDict
    workdir: Workdir
    sources: list[Source]
    record: dict[str, Any]

    def read(self, by_line: bool = False) -> WordStream:
        """`by_line` makes a document of each line of plain text, and not of each group of lines."""
        corpus = self.config.corpus
        texts = (text for s in self.sources for text in (s.texts() if by_line else s.documents()))
        stream = count_words(texts, Splitting.of(corpus), corpus.min_count, corpus.max_words)
        say(f"{stream.counts.sum():,} words of text, {len(stream.words):,} in the vocabulary.")
        return stream

    def begin(self, stream: WordStream, kind: str, **described: Any) -> None:
        if jax.process_index() == 0:
            files.write_json(self.workdir.path / WORDS_FILE, {"words": stream.words})
        runs.begin(self.workdir, self.record | {"classic": {"kind": kind, **described}})


@contextlib.contextmanager
def word_run(
    config: ConfigDict,
    workdir: files.PathLike,
    data: Data | None,
    *,
    overrides: Mapping[str, Any] | None = None,
    tokenizer: Any = None,
    start: Any = None,
    encoding: str = "utf-8",
    text: str = "",
) -> Iterator[WordRun]:
    """Takes the workdir, which must be free or hold this same run."""
    require(
        not tokenizer and not start,
        "This model counts its own words and starts afresh. Leave out --tokenizer and --from.",
    )
    config = configs.override(config, overrides or {})
    at_least(config, 1, "corpus.min_count corpus.max_words width window")
    require(config.get("window", 1) <= MAX_WINDOW, f"config.window may be at most {MAX_WINDOW}.")
    check_segmenter(words := config.corpus.words)
    parts = list(find_parts(data, encoding, text, Mixture()).values())
    sources = [part for part in parts if isinstance(part, Source)]
    require(len(sources) == len(parts), "This model reads text, not a prepared corpus.")
    fingerprints = {
        "data": files.fingerprint(*(source.fingerprint for source in sources)),
        "corpus.words": words if words in SEGMENTERS else files.file_fingerprint(Path(words)),
    }
    folder, record = Workdir(workdir), {"config": config.to_dict(), "fingerprints": fingerprints}
    with runs.claim(folder):
        folder.check(record)
        is_free = folder.holds_a_run() or not (folder.path / WORDS_FILE).exists()
        require(is_free, f"{workdir} holds a {WORDS_FILE}. Choose another --workdir.")
        yield WordRun(config, folder, sources, record)
