"""The `generate` command."""

from pathlib import Path
from typing import Any

from pretrain_jax.cli.arguments import (
    Arguments,
    add_codes,
    add_model,
    add_texts,
    command,
    loaded_model,
    print_json,
    read_texts,
)
from pretrain_jax.errors import require

_DECODING = [
    ("max_new_tokens", int, "default: the model's own, or 50"),
    ("min_new_tokens", int, "the text cannot end before this many"),
    ("temperature", float, "sample, with the logits divided by this"),
    ("top_k", int, "sample among the k likeliest tokens"),
    ("top_p", float, "sample among the fewest tokens that hold this probability"),
    ("repetition_penalty", float, "above 1, tokens already present are less likely"),
    ("no_repeat_ngram", int, "never repeat a run of this many tokens"),
    ("beams", int, "beam search of this width"),
    ("length_penalty", float, "rank beams by log-probability / length ** this"),
]
_STEERING = [
    ("step_size", float, "larger steers harder, and writes worse"),
    ("iterations", int, "gradient steps for each token"),
    ("gamma", float, "a step is the gradient over its norm to this power"),
    ("window", int, "how many of the latest tokens move; 0 is all"),
    ("kl_weight", float, "how strongly it keeps to the unsteered model"),
    ("fusion", float, "the steered distribution's share"),
]


def add_commands(commands: Any) -> None:
    parser = command(commands, "generate", generate)
    add_model(parser)
    add_texts(parser)
    add_codes(parser)
    steering = parser.add_argument_group("steering a decoder (PPLM)")
    steering.add_argument("--toward-words", metavar="FILE", help="a word on each line")
    meaning = "of a model from `finetune --task classify --config pplm`"
    steering.add_argument("--toward-label", metavar="LABEL", help=meaning)
    for group, options in ((parser, _DECODING), (steering, _STEERING)):
        for name, kind, meaning in options:
            group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=meaning)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--json", action="store_true", help="print each text as one JSON line")


def generate(arguments: Arguments) -> None:
    """Continue or answer texts: greedily, unless sampling or beams are asked for."""
    from pretrain_jax.data.substitutes import read_words
    from pretrain_jax.decoding import Decoding
    from pretrain_jax.tasks.generate import generate
    from pretrain_jax.tasks.steer import steer

    settings, steering = (
        {name: value for name, *_ in options if (value := getattr(arguments, name)) is not None}
        for options in (_DECODING, _STEERING)
    )
    Decoding(**settings)
    settings |= {"batch_size": arguments.batch_size, "seed": arguments.seed}
    prompts, path, label = read_texts(arguments), arguments.toward_words, arguments.toward_label
    if path is None and label is None:
        require(not steering, "Steering needs --toward-words or --toward-label.")
        texts = generate(loaded_model(arguments), prompts, codes=arguments.codes, **settings)
    else:
        require(not arguments.codes, "Choose either control codes or steering.")
        words = None if path is None else read_words(Path(path), arguments.encoding)
        texts = steer(
            loaded_model(arguments), prompts, words=words, label=label, **settings, **steering
        )
    for text in texts:
        print_json({"text": text}) if arguments.json else print(text)
