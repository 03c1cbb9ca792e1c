"""Commands that show configs and masks."""

from typing import Any

from pretrain_jax.cli.arguments import Arguments, add_overrides, command
from pretrain_jax.errors import require


def add_commands(commands: Any) -> None:
    parser = command(commands, "configs", configs)
    parser.add_argument("name", nargs="?", metavar="NAME[:SIZE]")
    add_overrides(parser)

    group = commands.add_parser("inspect", help="Draw an attention mask.")
    parser = command(group.add_subparsers(required=True, metavar="WHAT"), "mask", mask)
    parser.add_argument("mask", help="such as 'causal() & sliding_window(3)' or 'mine.stripes(2)'")
    meaning = "of the row; several lengths make several documents (default: 16)"
    parser.add_argument("--length", type=int, nargs="+", default=[16], help=meaning)
    parser.add_argument("--prefix", type=int, help="tokens in the first segment (default: half)")
    parser.add_argument("--head", type=int, default=0)
    parser.add_argument("--queries", action="store_true", help="draw XLNet's query stream")
    parser.add_argument("--to", metavar="FILE.png", help="write a picture, not text")


def configs(arguments: Arguments) -> None:
    """List the configs, or show one's fields and cost."""
    from pretrain_jax import config

    if not arguments.name:
        for name in config.names():
            defined = config.read_file(name)
            print(
                f"{name}:{{{','.join(defined['SIZES'])}}}\n    {defined['__doc__'].splitlines()[0]}"
            )
        return

    from pretrain_jax.recipes.pretrain_setup import resolve_config
    from pretrain_jax.recipes.report import costs

    resolved = config.get_config(arguments.name)
    if pretrains := "recipe" in resolved:
        resolved = resolve_config(resolved, arguments.overrides, None)
    resolved = config.override(resolved, arguments.overrides)
    print((config.read_file(config.split(arguments.name)[0])["__doc__"] or "").strip(), end="\n\n")
    for name, value in config.flatten(resolved.to_dict()).items():
        print(f"{name} = {value!r}")
    if not pretrains:
        return
    cost = costs(resolved)
    print(
        f"\nparameters: {cost['parameters']:,}\n"
        f"training: {cost['tokens']:.3g} tokens, {cost['flops']:.3g} FLOPs\n"
        f"memory per device, on {cost['devices']} (set mesh.data, mesh.fsdp and accumulate):\n"
        f"  {cost['state_bytes'] / 2**30:.2f} GiB of weights, gradients and moments\n"
        f"  about {cost['activation_bytes'] / 2**30:.2f} GiB of activations"
    )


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
