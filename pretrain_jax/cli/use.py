"""Commands that use a trained model."""

import itertools
from collections.abc import Iterable
from typing import Any

from pretrain_jax.cli.arguments import (
    COLUMNS,
    TASKS,
    Arguments,
    add_codes,
    add_columns,
    add_data,
    add_model,
    add_texts,
    command,
    loaded_model,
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
        "--task",
        choices=["perplexity", "fill-mask", "few-shot", *TASKS],
        help="default: the model's",
    )
    parser.add_argument("--length", type=int, help="tokens in a window (default: as trained)")
    parser.add_argument("--stride", type=int, help="a decoder's step (default: half a window)")
    parser.add_argument("--memory", type=int, help="Transformer-XL: tokens to remember")
    add_codes(parser)
    _add_few_shot(parser)

    parser = command(commands, "predict", predict)
    add_model(parser)
    add_texts(parser)
    parser.add_argument(
        "--task", choices=["fill-mask", "embed", "few-shot", *TASKS], help="default: the model's"
    )
    add_columns(parser)
    parser.add_argument("--top", type=int, help="fill-mask, qa: guesses to print (default: 5)")
    parser.add_argument("--layer", type=int, default=-1, help="embed: 0 is the embeddings")
    parser.add_argument("--pooling", type=str.lower, choices=["mean", "cls"], default="mean")
    parser.add_argument("--to", metavar="FILE.npy", help="embed: write one array, not JSON lines")
    _add_few_shot(parser)

    parser = command(commands, "export", export)
    add_model(parser, runs=False, language=False)
    parser.add_argument("--to", required=True, metavar="PATH", help="a new or empty folder")


def _add_few_shot(parser: Any) -> None:
    group = parser.add_argument_group("--task few-shot")
    group.add_argument("--examples", metavar="FILE", help="solved ones, to draw the shots from")
    group.add_argument("--shots", type=int, default=4, metavar="K", help="default: 4")
    meaning = r"such as 'Review: {text}\nMood: {label}'; {pair} is a second text"
    group.add_argument("--template", default="", help=meaning)
    group.add_argument(
        "--names", nargs="+", default=[], metavar="LABEL=WORD", help="rewords labels"
    )
    meaning = "default: likelihood, if the answers are few or there are choices"
    group.add_argument("--by", choices=["likelihood", "generation"], default="", help=meaning)
    group.add_argument("--seed", type=int, default=0, help="for drawing the shots")


def _few_shot(arguments: Arguments) -> Any:
    """The prompted model, if that is what was asked for."""
    if arguments.task != "few-shot" and not (arguments.examples and arguments.task is None):
        require(
            not (arguments.examples or arguments.template), "--examples is for --task few-shot."
        )
        return None
    from pretrain_jax.recipes.few_shot import FewShot

    require(not arguments.overrides, "--task few-shot takes no --config.FIELD options.")
    arguments.template = arguments.template.replace(r"\n", "\n")
    return FewShot(
        **pick(arguments, f"model examples template shots by names seed dtype {COLUMNS}")
    )


def evaluate(arguments: Arguments) -> None:
    """Print a model's scores on a labelled file, or its perplexity on text."""
    from pretrain_jax.recipes.evaluate import evaluate

    if prompted := _few_shot(arguments):
        require(arguments.data, "Give the labelled file with --data.")
        return print_json(prompted.evaluate(arguments.data))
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
    if prompted := _few_shot(arguments):
        for answer in prompted.predict(arguments.texts, arguments.data):
            print_json(answer)
        return
    checkpoint = arguments.model = open_checkpoint(arguments.model, arguments.language)
    if checkpoint.model.config.encoder_layers and not (
        arguments.task or arguments.to or tasks_of(checkpoint)
    ):
        arguments.task = "seq2seq"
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

    loaded = loaded_model(arguments)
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


def export(arguments: Arguments) -> None:
    """Write a model as a folder that transformers loads."""
    from pretrain_jax.hub.export import export

    print_json(export(arguments.model, arguments.to))
