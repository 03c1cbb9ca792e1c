"""The fields of `config.distill`, and the config of a run on a corpus or on a task."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax.errors import UserError, choose, require
from pretrain_jax.models import Family
from pretrain_jax.objectives.distillation import LAYER_LOSSES
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.tasks.augment import Augmentation

LOSSES = ("hard", "soft", *LAYER_LOSSES)


@dataclasses.dataclass(frozen=True)
class Distillation:
    """Layers count from 0. An empty list of them is spread over the teacher's."""

    losses: Mapping[str, float]  # the weight of each of `LOSSES`
    temperature: float = 1.0
    soft_everywhere: bool = False  # on a corpus, at all tokens and not only the masked ones
    layer_map: Sequence[int] = ()  # the teacher's layer that each of the student's imitates
    schedule: str = "auxiliary"  # see `lessons`
    transfer: float = 0.5  # the share of steps that a schedule gives to the layers alone
    start: str = "random"  # or from the teacher's "embeddings", or from those and its "layers"
    copied_layers: Sequence[int] = ()
    inherits: Sequence[str] = ()  # fields of `model` that are the teacher's, unless they are set
    kin: str = ""  # the teachers' family whose layers fit the config's own family

    def __post_init__(self) -> None:
        for name in ("layer_map", "copied_layers"):
            try:
                object.__setattr__(self, name, tuple(map(int, getattr(self, name))))
            except ValueError:
                raise UserError(f"distill.{name} takes layers' numbers, as in 2,5,8,11.") from None
        for name, weight in self.losses.items():
            choose("loss", name, dict.fromkeys(LOSSES))
            require(0 <= weight < math.inf, f"distill.losses.{name} cannot be negative.")
        schedules, starts = "auxiliary joint progressive", "random embeddings layers"
        choose("distill.schedule", self.schedule, dict.fromkeys(schedules.split()))
        choose("distill.start", self.start, dict.fromkeys(starts.split()))
        require(0 < self.temperature < math.inf, "distill.temperature must be positive.")
        require(0 <= self.transfer < 1, "distill.transfer is a share of the steps, below 1.")
        require(any(self.losses.values()), "Every weight in distill.losses is 0.")
        require(
            self.predicts or self.schedule == "auxiliary",
            f"A {self.schedule} schedule ends with distill.losses.hard or soft, but both are 0.",
        )

    @classmethod
    def of(cls, config: ConfigDict) -> "Distillation":
        return cls(**config.distill.to_dict())

    @property
    def predicts(self) -> bool:
        return bool(self.losses["hard"] or self.losses["soft"])

    @property
    def layer_losses(self) -> dict[str, float]:
        return {name: self.losses[name] for name in LAYER_LOSSES if self.losses.get(name)}


def distillation_config(family: Family, inputs: str, **shape: Any) -> ConfigDict:
    """A masked LM's config with no loss yet. `on_task` holds what differs under `--task`."""
    config = masked_config("bert", family, inputs, **shape)
    config.distill = ConfigDict(dataclasses.asdict(Distillation(dict.fromkeys(LOSSES, 1.0))))
    config.distill.losses.update(dict.fromkeys(LOSSES, 0.0))
    config.on_task = ConfigDict()
    return config


def shrink_student(config: ConfigDict, rate: float) -> None:
    """The settings that every `tiny` shares. Nearly all of its time goes to the teacher."""
    config.update(steps=200, length=64, batch_size=16, log_every=50, eval_examples=64)
    config.update(eval_every=100, checkpoint_every=100)
    config.model.update(layers=2, dropout=0.0, attention_dropout=0.0)
    config.optimizer.update(name="adamw", learning_rate=rate, warmup=0.05, b2=0.98)


def for_command(config: str | ConfigDict, task: str | None) -> ConfigDict:
    """With only the fields that this run reads. On a task, most are those of fine-tuning."""
    fields = (configs.get_config(config) if isinstance(config, str) else config).to_dict()
    require("distill" in fields, "This is not a distillation config, such as distilbert.")
    changes = configs.flatten(fields.pop("on_task", {}))
    if not task:
        return ConfigDict(fields)
    own = {name: fields[name] for name in ("model", "distill")}
    own |= {"augment": dataclasses.asdict(Augmentation()), "held_out": 0.05}
    return configs.override(ConfigDict(configs.get_config("finetune").to_dict() | own), changes)
