"""Commands that use a trained model."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

from pretrain_jax.cli.arguments import (
    COLUMNS,
    TASKS,
    Arguments,
    add_columns,
    add_data,
    add_model,
    add_texts,
    command,
    pick,
    print_json,
    read_texts,
)
from pretrain_jax.errors import require


def add_commands(commands: Any) -> None:
    parser = command(commands, "evaluate", evaluate)
    add_model(parser)
    add_data(parser, "the text to score (default: the run's own held-out text)")
    add_columns(parser)
    parser.add_argument(
        "--task", choices=["perplexity", "fill-mask", *TASKS], help="default: the model's"
    )
    parser.add_argument("--length", type=int, help="tokens in a window (default: as trained)")
    parser.add_argument("--stride", type=int, help="a decoder's step (default: half a window)")
    parser.add_argument("--memory", type=int, help="Transformer-XL: tokens to remember")
    _add_codes(parser)

    parser = command(commands, "predict", predict)
    add_model(parser)
    add_texts(parser)
    parser.add_argument(
        "--task", choices=["fill-mask", "embed", *TASKS], help="default: the model's"
    )
    add_columns(parser)
    parser.add_argument("--top", type=int, help="fill-mask, qa: guesses to print (default: 5)")
    parser.add_argument("--layer", type=int, default=-1, help="embed: 0 is the embeddings")
    parser.add_argument("--pooling", type=str.lower, choices=["mean", "cls"], default="mean")
    parser.add_argument("--to", metavar="FILE.npy", help="embed: write one array, not JSON lines")

    parser = command(commands, "generate", generate)
    add_model(parser)
    add_texts(parser)
    for option, kind, meaning in [
        ("--max-new-tokens", int, "default: 50"),
        ("--temperature", float, "sample, with the logits divided by this"),
        ("--top-k", int, "sample among the k likeliest tokens"),
        ("--top-p", float, "sample among the fewest tokens that hold this probability"),
        ("--repetition-penalty", float, "above 1, tokens already present are less likely"),
        ("--no-repeat-ngram", int, "never repeat a run of this many tokens"),
        ("--beams", int, "beam search of this width"),
        ("--length-penalty", float, "rank beams by log-probability / length ** this (default: 1)"),
    ]:
        parser.add_argument(option, type=kind, metavar="N", help=meaning)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--json", action="store_true", help="print each text as one JSON line")

    parser = command(commands, "export", export)
    add_model(parser, runs=False, language=False)
    parser.add_argument("--to", required=True, metavar="PATH", help="a new or empty folder")


def _add_codes(parser: Any) -> None:
    meaning = "a control code that the text follows; it may be repeated"
    parser.add_argument("--code", dest="codes", action="append", default=[], help=meaning)


def _load(arguments: Arguments) -> Any:
    from pretrain_jax import runtime
    from pretrain_jax.hub.checkpoint import load

    runtime.start()
    return load(arguments.model, dtype=arguments.dtype, language=arguments.language)


def evaluate(arguments: Arguments) -> None:
    """Print a model's scores on a labelled file, or its perplexity on text."""
    from pretrain_jax.recipes.evaluate import evaluate

    print_json(
        evaluate(
            **pick(
                arguments,
                f"model data task length stride memory codes language dtype overrides {COLUMNS}",
            )
        )
    )


def predict(arguments: Arguments) -> None:
    """Run a model's task, fill in masks or embed texts: one JSON line for each input, in order."""
    from pretrain_jax.hub.checkpoint import open_checkpoint
    from pretrain_jax.recipes.use_task import predict
    from pretrain_jax.tasks.registry import tasks_of

    texts = read_texts(arguments)
    checkpoint = arguments.model = open_checkpoint(arguments.model, arguments.language)
    if arguments.task in TASKS or (
        not arguments.task and not arguments.to and tasks_of(checkpoint)
    ):
        require(not arguments.to, "--to is for --task embed.")
        arguments.overrides |= {} if arguments.top is None else {"top": arguments.top}
        options = pick(arguments, f"model texts data task overrides dtype {COLUMNS}")
        for answer in predict(**options):
            print_json(answer)
    else:
        require(
            not arguments.overrides, "--config.FIELD options are for a fine-tuned model's task."
        )
        _fill_or_embed(arguments, texts)


def _fill_or_embed(arguments: Arguments, texts: Iterable[str]) -> None:
    from pretrain_jax.tasks.embed import embed, save_vectors
    from pretrain_jax.tasks.fill_mask import fill_mask

    loaded = _load(arguments)
    fills = "lm" in loaded.model.heads and loaded.model.family.summary == 0
    if (arguments.task or ("fill-mask" if fills and not arguments.to else "embed")) == "fill-mask":
        require(not arguments.to, "--to is for --task embed.")
        for answer in fill_mask(loaded, texts, top=5 if arguments.top is None else arguments.top):
            print_json(answer)
        return

    options = {"layer": arguments.layer, "pooling": arguments.pooling}
    if arguments.to:
        shape = save_vectors(embed(loaded, texts, **options), arguments.to)
        print_json({"file": arguments.to, "shape": shape})
        return
    texts, shown = itertools.tee(texts)
    for vector, text in zip(embed(loaded, texts, **options), shown, strict=True):
        print_json({"text": text, "embedding": vector.astype(float).round(7).tolist()})


def generate(arguments: Arguments) -> None:
    """Continue texts with a decoder: greedily, unless sampling or beams are asked for."""
    from pretrain_jax.decoding import Decoding
    from pretrain_jax.tasks.generate import generate

    given = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Decoding)}
    settings = {name: value for name, value in given.items() if value is not None}
    Decoding(**settings)
    prompts, loaded = read_texts(arguments), _load(arguments)
    settings |= {"batch_size": arguments.batch_size, "seed": arguments.seed}
    for text in generate(loaded, prompts, **settings):
        print_json({"text": text}) if arguments.json else print(text)


def export(arguments: Arguments) -> None:
    """Write a model as a folder that transformers loads."""
    from pretrain_jax.hub.export import export

    print_json(export(arguments.model, arguments.to))
