"""BERT (Devlin et al., 2019), and those that change only its fields: RoBERTa, ALBERT, mBERT, ..."""

from ml_collections import ConfigDict

from pretrain_jax.declared import declare
from pretrain_jax.models import Model
from pretrain_jax.recipes.masked import masked_lm
from pretrain_jax.recipes.recipe import Recipe
from pretrain_jax.text.tokenizer import Tokenizer


@declare("recipe")
def bert(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    return masked_lm(config, model, tokenizer)
