"""The `distill` command."""

from typing import Any

from pretrain_jax.cli.arguments import (
    COLUMNS,
    TASKS,
    Arguments,
    add_columns,
    add_data,
    command,
    pick,
    print_once,
)


def add_commands(commands: Any) -> None:
    parser = command(commands, "distill", distill)
    names = "distilbert, tinybert, mobilebert or a .py file"
    parser.add_argument("--config", required=True, metavar="NAME[:SIZE]", help=names)
    models = "a workdir, a Hugging Face folder or a hub name"
    parser.add_argument("--teacher", required=True, metavar="MODEL", help=models)
    parser.add_argument("--workdir", required=True, metavar="DIR")
    parser.add_argument("--task", choices=TASKS, help="the one that the teacher is fine-tuned for")
    add_data(parser, "a corpus (default: Python's own documentation), or the task's labelled files")
    files: dict[str, Any] = dict(nargs="+", action="extend", metavar="FILE")
    parser.add_argument("--unlabelled", **files, help="more inputs, which the teacher labels")
    parser.add_argument("--dev", **files, help="what is scored (default: a part of --data)")
    parser.add_argument("--from", dest="start", metavar="MODEL", help="go on from this student")
    meaning = "of the texts, for a teacher with language embeddings (XLM)"
    parser.add_argument("--language", default="", metavar="NAME", help=meaning)
    add_columns(parser)


def distill(arguments: Arguments) -> None:
    """Train a small model to imitate a large one. The same command again resumes it."""
    from pretrain_jax.recipes.distill import distill
    from pretrain_jax.recipes.distillation.table import as_text

    names = f"config teacher workdir data task unlabelled dev start overrides language {COLUMNS}"
    table = distill(**pick(arguments, names))
    print_once(as_text(table))
