"""The `inspect` commands."""

from typing import Any

from pretrain_jax.cli.arguments import Arguments, command
from pretrain_jax.errors import require


def add_commands(commands: Any) -> None:
    group = commands.add_parser("inspect", help="Draw an attention mask.")
    parser = command(group.add_subparsers(required=True, metavar="WHAT"), "mask", mask)
    parser.add_argument("mask", help="such as 'causal() & sliding_window(3)' or 'mine.stripes(2)'")
    meaning = "of the row; several lengths make several documents (default: 16)"
    parser.add_argument("--length", type=int, nargs="+", default=[16], help=meaning)
    parser.add_argument("--prefix", type=int, help="tokens in the first segment (default: half)")
    parser.add_argument("--head", type=int, default=0)
    parser.add_argument("--queries", action="store_true", help="draw XLNet's query stream")
    parser.add_argument("--to", metavar="FILE.png", help="write a picture, not text")


def mask(arguments: Arguments) -> None:
    """Draw a mask: queries down, keys across."""
    from pretrain_jax.analysis import masks
    from pretrain_jax.attention import parse_mask

    grid = masks.mask_grid(
        parse_mask(arguments.mask),
        arguments.length,
        arguments.prefix,
        arguments.head,
        arguments.queries,
    )
    if arguments.to:
        require(arguments.to.lower().endswith(".png"), f"{arguments.to} should end in .png.")
        masks.as_image(grid).save(arguments.to)
    else:
        print(masks.as_text(grid))
