"""Model families, and the module that puts heads on any of them."""

from pretrain_jax.models.albert import ALBERT
from pretrain_jax.models.bert import BERT
from pretrain_jax.models.distilbert import DISTILBERT
from pretrain_jax.models.family import Family
from pretrain_jax.models.gpt import GPT, GPT2
from pretrain_jax.models.model import Model, Params
from pretrain_jax.models.roberta import ROBERTA, XLM_R

FAMILIES = {f.name: f for f in (ALBERT, BERT, DISTILBERT, GPT, GPT2, ROBERTA, XLM_R)}

__all__ = [
    "ALBERT",
    "BERT",
    "DISTILBERT",
    "FAMILIES",
    "GPT",
    "GPT2",
    "ROBERTA",
    "XLM_R",
    "Family",
    "Model",
    "Params",
]
