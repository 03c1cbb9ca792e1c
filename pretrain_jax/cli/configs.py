"""The `configs` command."""

from typing import Any

from pretrain_jax.cli.arguments import Arguments, add_overrides, command
from pretrain_jax.errors import require


def add_commands(commands: Any) -> None:
    parser = command(commands, "configs", configs)
    parser.add_argument("name", nargs="?", metavar="NAME[:SIZE]")
    meaning = "to plan the run for, such as v3-256 or h100-8 (default: the config's own)"
    parser.add_argument("--devices", help=meaning)
    meaning = "the share of the devices' peak that the days assume (default: 0.4)"
    parser.add_argument("--mfu", type=float, default=0.4, help=meaning)
    meaning = "also trace and lower the planned train step for those devices"
    parser.add_argument("--lower", action="store_true", help=meaning)
    add_overrides(parser)


def configs(arguments: Arguments) -> None:
    """List the configs, or show one's fields, its cost, and how it fits some devices."""
    from pretrain_jax import config

    if not arguments.name:
        require(not arguments.devices, "Name a config to plan for, as in `configs bert:base`.")
        for name in config.names():
            defined = config.read_file(name)
            print(
                f"{name}:{{{','.join(defined['SIZES'])}}}\n    {defined['__doc__'].splitlines()[0]}"
            )
        return

    from pretrain_jax.recipes.pretrain_setup import resolve_config

    (name, size), resolved = config.split(arguments.name), config.get_config(arguments.name)
    if pretrains := "recipe" in resolved:
        resolved = resolve_config(resolved, arguments.overrides, None)
    resolved, defined = config.override(resolved, arguments.overrides), config.read_file(name)
    require(pretrains or not arguments.devices, f"{name} has no recipe to plan for --devices.")
    devices = arguments.devices or defined.get("DEVICES", {}).get(size, "")
    require(devices or not arguments.lower, "--lower needs --devices.")
    print((defined["__doc__"] or "").strip(), end="\n\n")
    for field, value in config.flatten(resolved.to_dict()).items():
        print(f"{field} = {value!r}")
    if pretrains:
        _print_costs(resolved, devices, arguments)


def _print_costs(resolved: Any, named: str, arguments: Arguments) -> None:
    from pretrain_jax.config import override
    from pretrain_jax.recipes import rehearsal
    from pretrain_jax.recipes.report import costs
    from pretrain_jax.training.hardware import Devices

    devices = Devices.named(named) if named else None
    cost = costs(resolved, devices, arguments.mfu)
    print(f"\nparameters: {cost['parameters']:,}")
    print(f"training: {cost['tokens']:.3g} tokens, {cost['flops']:.3g} FLOPs")
    if devices is None:
        return
    plan = cost["plan"]
    print(
        f"on {named} ({devices.size} devices): {cost['days']:.3g} days at {arguments.mfu:.0%} MFU\n"
        f"  {' '.join(f'--config.{k}={v}' for k, v in plan.overrides().items())}\n"
        f"memory per device: about {sum(plan.memory) / 2**30:.1f} of {devices.room / 2**30:.1f} GiB"
    )
    for part, size in plan.memory._asdict().items():
        print(f"  {part}: {size / 2**30:.2f}")
    if arguments.lower:
        rehearsal.lower_for(override(resolved, plan.overrides()), devices.chip)
        print(f"The train step lowers for {devices.chip.kind}.")
