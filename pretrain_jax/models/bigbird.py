"""BigBird (Zaheer et al., 2020): BERT with a window of blocks, global tokens and random blocks."""

from dataclasses import replace

from pretrain_jax.models.bert import BERT


def itc(size: int, random: int) -> str:
    """The text's own first and last blocks are global."""
    pattern = f"block_window({size}) | edge_blocks({size})"
    return f"{pattern} | random_blocks({size}, {random})" if random else pattern


def etc(size: int, extra_tokens: int) -> str:
    """Global tokens are added before the text, and there are no random blocks."""
    return f"block_window({size}) | leading({extra_tokens})"


BIGBIRD = replace(
    BERT,
    name="bigbird",
    config=replace(BERT.config, vocab_size=50_358, max_length=4096, masks=(itc(64, 3),)),
    classifier_pooler="gelu_tanh",
)
