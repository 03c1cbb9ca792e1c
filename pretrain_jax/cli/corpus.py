"""The `corpus` commands."""

from pathlib import Path
from typing import Any

from pretrain_jax.cli.arguments import Arguments, add_data, command, print_json
from pretrain_jax.errors import require

_DATA = "files, folders, globs or tfds:NAME (default: Python's own documentation)"


def add_commands(commands: Any) -> None:
    group = commands.add_parser("corpus", help="Train a tokenizer, or prepare text for training.")
    tools = group.add_subparsers(required=True, metavar="TOOL")

    parser = command(tools, "tokenizer", tokenizer)
    add_data(parser, _DATA)
    parser.add_argument("--to", required=True, metavar="DIR")
    kinds = ["wordpiece", "byte_bpe", "unigram", "bpe", "words"]
    parser.add_argument("--kind", choices=kinds, default="wordpiece", help="default: wordpiece")
    parser.add_argument("--vocab-size", type=int, default=30_522, metavar="N")
    parser.add_argument("--lowercase", action="store_true")
    meaning = "weighs parts (--data en=A zh=B) by their size to this power (default: 1)"
    parser.add_argument("--exponent", type=float, default=1.0, help=meaning)

    parser = command(tools, "prepare", prepare)
    add_data(parser, _DATA)
    parser.add_argument("--tokenizer", required=True, help="a file, a folder or a model")
    parser.add_argument("--to", metavar="DIR", help="default: the cache that `pretrain` looks in")
    parser.add_argument("--held-out", type=float, default=0.01, help="the share of documents")
    parser.add_argument("--words", default="jieba", help="for Chinese: jieba, spaces or a lexicon")


def _sources(arguments: Arguments) -> list[Any]:
    from pretrain_jax.data.parts import Mixture, find_parts
    from pretrain_jax.data.sources import Source

    parts = list(find_parts(arguments.data, arguments.encoding, arguments.text, Mixture()).values())
    require(all(isinstance(part, Source) for part in parts), "Give text, not a prepared corpus.")
    return parts


def tokenizer(arguments: Arguments) -> None:
    """Train a tokenizer. unigram and bpe are sentencepiece's."""
    from pretrain_jax.data.parts import Mixture
    from pretrain_jax.data.prepare import cached_tokenizer

    for name in ("tokenizer.json", "tokenizer_config.json"):
        is_free = not Path(arguments.to, name).exists()
        require(is_free, f"{arguments.to} already holds a tokenizer. Choose another folder.")
    mixture = Mixture(arguments.exponent)
    shape = arguments.kind, arguments.vocab_size, arguments.lowercase
    trained = cached_tokenizer(_sources(arguments), *shape, mixture)
    trained.save(arguments.to)
    print_json({"folder": arguments.to, "vocab_size": trained.vocab_size})


def prepare(arguments: Arguments) -> None:
    """Tokenize a corpus once, for any recipe and length. Give the folder to `pretrain --data`."""
    from pretrain_jax.data.prepare import Settings, prepare
    from pretrain_jax.hub.download import load_tokenizer

    source, *others = _sources(arguments)
    require(not others, "Prepare one part at a time, and name them in `pretrain --data`.")
    settings = Settings(arguments.held_out, arguments.words)
    corpus = prepare(source, load_tokenizer(arguments.tokenizer), settings, arguments.to)
    tokens = {"train_tokens": len(corpus.train), "held_out_tokens": len(corpus.held_out or ())}
    print_json({"folder": str(corpus.folder), "documents": corpus.manifest["documents"], **tokens})
