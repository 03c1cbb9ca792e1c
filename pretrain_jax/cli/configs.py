"""The `configs` command."""

from typing import Any

from pretrain_jax.cli.arguments import Arguments, add_overrides, command


def add_commands(commands: Any) -> None:
    parser = command(commands, "configs", configs)
    parser.add_argument("name", nargs="?", metavar="NAME[:SIZE]")
    add_overrides(parser)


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
