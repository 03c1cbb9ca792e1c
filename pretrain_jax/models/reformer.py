"""Reformer (Kitaev et al., 2020): a decoder whose memory grows with neither length nor depth.

Layers are reversible and attend by hashing or to their own neighbourhood. Positions are axial.
"""

from dataclasses import replace

from pretrain_jax.models.gpt import GPT


def layers(kinds: list[bool], local_chunk: int, rounds: int) -> dict[str, tuple]:
    """The fields for layers that take these turns: True for LSH and False for local attention."""
    local = f"causal() & chunks({local_chunk})"
    return {
        "masks": tuple("causal()" if is_hashed else local for is_hashed in kinds),
        "hash_rounds": tuple(rounds * is_hashed for is_hashed in kinds),
    }


REFORMER = replace(
    GPT,
    name="reformer",
    config=GPT.config.replace(
        vocab_size=261,
        max_length=65_536,
        heads=8,
        head_width=64,
        mlp_ratio=2048 / 768,
        **layers([False, False, True, False], 128, rounds=2),
        hash_buckets=(512,),
        hash_chunk=256,
        positions="axial",
        axial=(512, 256),
        tie_output=False,
        activation="relu",
        biases="mlp",
        norm_place="pre",
        norm_epsilon=1e-12,
        reversible=True,
        mlp_chunk=1024,
        dropout=0.2,
        attention_dropout=0.2,
    ),
    lm_bias=True,
)
