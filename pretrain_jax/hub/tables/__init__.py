"""One name table per family. A new file here joins by being there."""

import importlib
import pkgutil

from pretrain_jax.hub.table import Table

TABLES = {
    value.model_type: value
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for value in vars(importlib.import_module(module.name)).values()
    if isinstance(value, Table)
}
