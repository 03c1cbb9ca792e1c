"""One name table per family. A new file here joins by being there."""

import importlib
import pkgutil

from pretrain_jax.hub.table import Table

_FOUND = [
    value
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for value in vars(importlib.import_module(module.name)).values()
    if isinstance(value, Table)
]
_BY_TYPE = {table.model_type: table for table in _FOUND}
# Where two families are one type there, the earlier is a `variant`, and goes by its family's name.
TABLES = _BY_TYPE | {t.family.name: t for t in _FOUND if t is not _BY_TYPE[t.model_type]}
