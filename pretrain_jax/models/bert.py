"""BERT (Devlin et al., 2019): post-norm layers that see both ways, with segment embeddings."""

from pretrain_jax.layers import TransformerConfig
from pretrain_jax.models.family import Family

BERT = Family(
    "bert",
    TransformerConfig(),
    single="start A end",
    pair="start A end B end",
    pooler="tanh",
    lm_transform=True,
    lm_bias=True,
)
