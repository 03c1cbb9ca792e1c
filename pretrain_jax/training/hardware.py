"""The accelerators that people rent, by their makers' data sheets."""

import re
from typing import NamedTuple

from pretrain_jax.errors import choose, require


class Chip(NamedTuple):
    """One JAX device."""

    kind: str  # as JAX names it
    gibibytes: float
    flops: float  # dense, in bfloat16
    counted: int = 1  # how often the number in a slice's name counts it

    @property
    def platform(self) -> str:
        return "tpu" if self.kind.startswith("TPU") else "gpu"


# A TPU v3 chip is two devices. Slices of v4 and v5p count cores, two to a device.
CHIPS = {
    "v3": Chip("TPU v3", 16, 123e12 / 2),
    "v4": Chip("TPU v4", 32, 275e12, counted=2),
    "v5e": Chip("TPU v5 lite", 16, 197e12),
    "v5litepod": Chip("TPU v5 lite", 16, 197e12),
    "v5p": Chip("TPU v5", 95, 459e12, counted=2),
    "v6e": Chip("TPU v6 lite", 32, 918e12),
    "a100_40gb": Chip("A100-SXM4-40GB", 40, 312e12),
    "a100": Chip("A100", 80, 312e12),
    "h100_pcie": Chip("H100 PCIe", 80, 756e12),
    "h100_nvl": Chip("H100 NVL", 94, 835e12),
    "h100": Chip("H100", 80, 989e12),
    "h200": Chip("H200", 140, 989e12),
}


class Devices(NamedTuple):
    chip: Chip
    size: int

    @classmethod
    def named(cls, name: str) -> "Devices":
        """Such as `v3-256` or `h100-8`."""
        match = re.fullmatch(r"(\w+)-([1-9]\d{0,5})", name.strip().lower())
        require(match, f"Name devices like v3-256 or h100-8, not {name!r}.")
        assert match
        chip, number = choose("kind of device", match[1], CHIPS), int(match[2])
        require(number % chip.counted == 0, f"{name} counts cores, and a chip has two.")
        return cls(chip, number // chip.counted)

    @property
    def room(self) -> float:
        """Bytes that a step may use. JAX takes 75% of a GPU, and a TPU keeps some for itself."""
        return self.chip.gibibytes * 2**30 * (0.75 if self.chip.platform == "gpu" else 0.95)


def chip_of(device_kind: str) -> Chip | None:
    """The first that matches, so that an H100 PCIe is not taken for any H100."""
    return next((chip for chip in CHIPS.values() if chip.kind in device_kind), None)
