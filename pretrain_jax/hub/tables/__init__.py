"""One name table per family."""

from pretrain_jax.hub.table import Table
from pretrain_jax.hub.tables import (
    albert,
    bart,
    bert,
    ctrl,
    distilbert,
    electra,
    gpt,
    modern_bert,
    reformer,
    roberta,
    sparse,
    t5,
    xlm,
    xlnet,
)

_MODULES = (
    albert,
    bart,
    bert,
    ctrl,
    distilbert,
    electra,
    gpt,
    modern_bert,
    reformer,
    roberta,
    sparse,
    t5,
    xlm,
    xlnet,
)
_FOUND = [
    value for module in _MODULES for value in vars(module).values() if isinstance(value, Table)
]
TABLES = {table.model_type: table for table in sorted(_FOUND, key=lambda table: table.model_type)}
