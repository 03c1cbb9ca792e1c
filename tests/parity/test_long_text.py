"""The long-text models' own mechanisms against transformers, with the random draws held equal."""

import functools

import jax
import numpy as np
import torch
from transformers.models.big_bird.modeling_big_bird import BigBirdBlockSparseAttention

from pretrain_jax import export, load
from pretrain_jax.attention import Tokens, content_stream, lsh, query_stream, random_blocks
from pretrain_jax.attention.tokens import gather
from pretrain_jax.layers import Memory
from tests.parity.test_random_weights import open_whole, theirs_saved
from tests.support import assert_trees_close

rng = np.random.default_rng(0)


def compare(folder, theirs, their_logits, our_logits, routes=("dense", "blocked")):
    """Logits, and the gradient of every weight, read back through a checkpoint."""
    model, params, tokenizer = load(folder)
    export((model, params, tokenizer), folder / "out")
    again = open_whole(type(theirs), folder / "out").train(theirs.training)
    wanted = their_logits(theirs)
    torch.testing.assert_close(their_logits(again), wanted)
    wanted.sin().mean().backward()
    for parameter in theirs.parameters():
        parameter.data = parameter.data * 0 if parameter.grad is None else parameter.grad
    theirs.save_pretrained(folder / "gradients")
    tokenizer.save(folder / "gradients")
    for route in routes:

        def loss(params, route=route):
            logits = our_logits(model.clone(config=model.config.replace(route=route)).bind(params))
            return jax.numpy.sin(logits).mean(), logits

        gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(params)
        assert np.abs(logits - wanted.detach().numpy()).max() < 1e-5 * wanted.abs().max().item()
        assert_trees_close(gradients, load(folder / "gradients").params, 2e-6)


def test_longformer_with_unequal_numbers_of_global_tokens(tmp_path):
    theirs = theirs_saved(tmp_path, "longformer", "ForMaskedLM", attention_window=[16, 40])
    ids, valid = rng.integers(5, 100, (2, 150)), np.arange(150) < np.array([[150], [97]])
    is_global = np.isin(np.arange(300), [0, 1, 77, 149, 150 + 60]).reshape(2, 150)

    def their_logits(model):
        inputs = map(torch.tensor, (np.where(valid, ids, 1), valid * 1, is_global * 1))
        return model(*inputs).logits[torch.tensor(valid)]

    def our_logits(bound):
        return bound.logits(bound(ids, Tokens.of(valid, is_global=is_global)).states)[valid]

    compare(tmp_path, theirs, their_logits, our_logits)


def test_bigbird(tmp_path, monkeypatch):
    size, length = 4, 64
    theirs = theirs_saved(tmp_path, "big_bird", "ForMaskedLM", block_size=size, num_random_blocks=2)
    ids = rng.integers(5, 100, (2, length))

    def our_draws(self, num_heads, **_):
        tokens = Tokens.plain(1, length, seed=self.seed)  # both sides seed a layer with its number
        grid = np.asarray(random_blocks(size, 2).grid(tokens, tokens, num_heads))
        return list(grid[0, :, size:-size:size, ::size].nonzero()[2].reshape(num_heads, -1, 2))

    monkeypatch.setattr(
        BigBirdBlockSparseAttention, "_bigbird_block_rand_mask_with_head", our_draws
    )
    compare(
        tmp_path,
        theirs,
        lambda model: model(torch.tensor(ids)).logits,
        lambda bound: bound.logits(bound(ids).states),
    )


def test_reformer(tmp_path, monkeypatch):
    options = {"num_buckets": [4, 2], "num_hashes": 3, "lsh_attn_chunk_length": 4}
    options |= {"local_attn_chunk_length": 8, "hidden_dropout_prob": 0.0}
    options |= {"local_attention_probs_dropout_prob": 0.0}
    # It has gradients only in training mode.
    theirs = theirs_saved(tmp_path, "reformer", "ModelWithLMHead", **options).train()
    ids, valid = rng.integers(5, 100, (2, 32)), np.arange(32) < np.array([[32], [21]])

    def their_logits(model):
        model.double()  # in float32 it rounds the weights of a token that sees only itself
        logits = model(torch.tensor(ids), attention_mask=torch.tensor(valid * 1)).logits
        return logits[torch.tensor(valid)]

    def our_rotations(shape, **_):
        return torch.tensor(np.asarray(lsh.rotations(np.uint32(1), *shape), float))

    monkeypatch.setattr(torch, "randn", our_rotations)
    compare(
        tmp_path, theirs, their_logits, lambda b: b.logits(b(ids, Tokens.of(valid)).states)[valid]
    )


def test_xlnet_with_both_streams_and_a_memory(tmp_path):
    theirs = theirs_saved(tmp_path, "xlnet", "LMHeadModel", mem_len=5, clamp_len=9)
    before, ids = rng.integers(5, 100, (2, 2, 12))
    segment, slots = np.repeat([[0] * 7 + [1] * 4 + [2]], 2, 0), np.array([[1, 5, 8], [2, 3, 10]])
    rank = np.zeros((2, 12), int)
    np.put_along_axis(rank, slots, [[2, 3, 1], [3, 1, 2]], 1)

    def their_logits(model):
        model.transformer.reuse_len = 6
        memory = model(torch.tensor(before), use_mems=True).mems
        hidden = (rank[:, None, :] > 0) & (rank[:, None, :] >= rank[:, :, None])
        inputs = {"perm_mask": np.float32(hidden), "target_mapping": np.eye(12, dtype="f")[slots]}
        inputs = {
            name: torch.tensor(x) for name, x in (inputs | {"token_type_ids": segment}).items()
        }
        both = model(torch.tensor(ids), mems=memory, **inputs, output_hidden_states=True)
        return torch.hstack([model.lm_loss(both.hidden_states[-2]), both.logits])

    def our_logits(bound):
        plain = Tokens.plain(2, 12, segment=0, rank=0, is_query=0)
        # Without token types, transformers leaves the segments' term out; it cancels in a softmax.
        kept = jax.tree.map(lambda x: x[:, :6], (plain, bound(before, plain).layers[:-1]))
        memory = Memory.empty(bound.config, 2, *plain.features).after(*kept)
        tokens = plain.with_features(segment=segment, rank=rank)
        queries = gather(tokens, slots).with_features(is_query=1)
        mask = content_stream() | query_stream()
        run = functools.partial(bound, ids, tokens, queries=queries, mask=mask, memory=memory)
        return bound.logits(jax.numpy.hstack([run(keep_layers=True).states[:, :12], run().states]))

    compare(tmp_path, theirs, their_logits, our_logits)
