"""Commands that train."""

from typing import Any

from pretrain_jax.cli.arguments import Arguments, add_data, add_overrides, command, print_json


def add_commands(commands: Any) -> None:
    parser = command(commands, "pretrain", pretrain)
    parser.add_argument("--config", required=True, metavar="NAME[:SIZE]", help="or a .py file")
    parser.add_argument("--workdir", required=True, metavar="DIR")
    add_data(parser, "files, folders, globs or tfds:NAME (default: Python's own documentation)")
    parser.add_argument("--tokenizer", help="a file, a folder or a model (default: train one)")
    parser.add_argument("--from", dest="start", metavar="MODEL", help="continue from this model")
    add_overrides(parser)


def pretrain(arguments: Arguments) -> None:
    """Pre-train a model. The same command again resumes it."""
    import jax

    from pretrain_jax.recipes.pretrain import pretrain
    from pretrain_jax.training.logs import say

    names = ("config", "workdir", "data", "overrides", "tokenizer", "start", "encoding", "text")
    outcome = pretrain(**{name: getattr(arguments, name) for name in names})
    name, label = ("eval_loss", "Held-out loss") if "eval_loss" in outcome else ("loss", "Loss")
    if name in outcome:
        say(f"{label}: {outcome['first_' + name]:.2f} before, {outcome[name]:.2f} after.")
    if jax.process_index() == 0:
        print_json(outcome)
