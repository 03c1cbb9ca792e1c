"""What a paper's file returns, and the config fields that all recipes share."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

from pretrain_jax import declared, recipes
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.prepare import Settings
from pretrain_jax.data.rows import Rows, Sampler
from pretrain_jax.errors import choose
from pretrain_jax.models import Family, Model
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.settings import training_config
from pretrain_jax.training.step import Objective


@dataclasses.dataclass(frozen=True)
class Recipe:
    model: Model
    objective: Objective
    sampler: Sampler
    stages: Sequence[tuple[int, int]]  # each one's last step, and its row length
    main_term: str  # the term whose exponential is the perplexity
    scored: float = 1.0  # the share of tokens that are predicted
    copies: int = 0  # see `Rows`
    check: Callable[[Corpus, Rows], None] = lambda corpus, rows: None  # before training


MakeRecipe = Callable[[ConfigDict, Model, Tokenizer], Recipe]


def find_recipe(name: str) -> MakeRecipe:
    """One of ours by name, or a user's by import path."""
    if "." in name:
        return declared.find("recipe", name)
    ours: dict[str, MakeRecipe] = {}
    for module in pkgutil.iter_modules(recipes.__path__, f"{recipes.__name__}."):
        defined = vars(importlib.import_module(module.name))
        ours |= {k: v for k, v in defined.items() if declared.is_declared(v, "recipe")}
    return choose("recipe", name, ours)


def model_fields(model: Model) -> ConfigDict:
    """The fields of `config.model`. The vocabulary's size is the tokenizer's business."""
    fields = dataclasses.asdict(model.config)
    del fields["vocab_size"]
    return ConfigDict({"family": model.family.name, **fields})


def pretraining_config(recipe: str, family: Family, **shape: Any) -> ConfigDict:
    config = training_config()
    config.recipe = recipe
    config.model = model_fields(Model(family, family.config.replace(**shape)))
    config.length = config.model.max_length
    config.eval_examples = 2048  # held-out rows
    # The tokenizer that is trained if none is given. `add` lists words to keep whole in any.
    config.tokenizer = ConfigDict(
        {"kind": "wordpiece", "vocab_size": family.config.vocab_size, "lowercase": False, "add": ()}
    )
    config.corpus = ConfigDict(dataclasses.asdict(Settings()))
    return config
