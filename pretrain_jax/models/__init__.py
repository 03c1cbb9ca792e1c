"""Model families, and the module that puts heads on any of them."""

from pretrain_jax.models.albert import ALBERT
from pretrain_jax.models.bart import BART
from pretrain_jax.models.bert import BERT
from pretrain_jax.models.bigbird import BIGBIRD
from pretrain_jax.models.cove import COVE
from pretrain_jax.models.ctrl import CTRL
from pretrain_jax.models.distilbert import DISTILBERT
from pretrain_jax.models.electra import ELECTRA
from pretrain_jax.models.elmo import ELMO
from pretrain_jax.models.family import Family
from pretrain_jax.models.ffnn import FFNN
from pretrain_jax.models.gpt import GPT, GPT2
from pretrain_jax.models.longformer import LONGFORMER
from pretrain_jax.models.lstm import LSTM_LM
from pretrain_jax.models.mobilebert import MOBILEBERT, POOLED_MOBILEBERT
from pretrain_jax.models.model import Model, Params
from pretrain_jax.models.modern_bert import MODERN_BERT
from pretrain_jax.models.reformer import REFORMER
from pretrain_jax.models.roberta import ROBERTA, XLM_R
from pretrain_jax.models.small import SMALL
from pretrain_jax.models.t5 import T5
from pretrain_jax.models.transformer_xl import TRANSFORMER_XL, XLNET
from pretrain_jax.models.xlm import XLM

FAMILIES = {value.name: value for value in list(globals().values()) if isinstance(value, Family)}
FAMILIES |= {family.name: family for family in SMALL}

__all__ = [
    "ALBERT",
    "BART",
    "BERT",
    "BIGBIRD",
    "COVE",
    "CTRL",
    "DISTILBERT",
    "ELECTRA",
    "ELMO",
    "FAMILIES",
    "FFNN",
    "GPT",
    "GPT2",
    "LONGFORMER",
    "LSTM_LM",
    "MOBILEBERT",
    "MODERN_BERT",
    "POOLED_MOBILEBERT",
    "REFORMER",
    "ROBERTA",
    "SMALL",
    "T5",
    "TRANSFORMER_XL",
    "XLM",
    "XLM_R",
    "XLNET",
    "Family",
    "Model",
    "Params",
]
