"""Tokens a second of a train step for the long-text and encoder-decoder models.

    python benchmarks/architectures.py race longformer bigbird xlnet t5 bart
    python benchmarks/architectures.py lengths longformer bigbird reformer
    python benchmarks/architectures.py depths reformer

Each has 4 layers of 256 (2 a side with an encoder), its paper's dropout and 8,192 tokens in its
vocabulary. `race` times the `pretrain` loop beside transformers, which is fed from memory.
`lengths` and `depths` also give the compiled step's temporary memory.
"""

import argparse
import functools
import statistics
import tempfile
import time

from pretraining import HAS_GPU, apart

VOCAB, WIDTH, HEADS = 8192, 256, 4
# The config, and the batch and length of a race.
MODELS = {
    "longformer": ("longformer:base", 1, 4096),
    "bigbird": ("bigbird:base", 1, 4096),
    "reformer": ("reformer:enwik8", 1, 4096),
    "xlnet": ("xlnet:base", 4, 512),
    "t5": ("t5:small", 4, 512),
    "bart": ("bart:base", 4, 512),
}


def fields(name, batch, length, layers=4):
    shape = {
        "layers": layers,
        "width": WIDTH,
        "heads": HEADS,
        "mlp_ratio": 4.0,
        "max_length": length,
    }
    shape |= {"layers": 2, "encoder_layers": 2} if name in ("t5", "bart") else {}
    shape |= {"axial": (128, 64)} if name == "reformer" else {}
    rest = {
        "batch_size": batch,
        "length": length,
        "tokenizer.vocab_size": VOCAB,
        "eval_examples": 0,
    }
    return {f"model.{k}": v for k, v in shape.items()} | rest


def ours(name, data):
    from pretrain_jax import load, pretrain
    from pretrain_jax.hub.tables import TABLES
    from pretrain_jax.workdir import Workdir

    config, batch, length = MODELS[name]
    with tempfile.TemporaryDirectory() as folder:
        overrides = fields(name, batch, length) | {"steps": 12, "log_every": 2}
        pretrain(config, folder, data, overrides=overrides)
        speeds = [line["tokens_per_second"] for line in Workdir(folder).logged()[-5:]]
        model = load(folder).model
    table = next(table for table in TABLES.values() if table.family == model.family)
    # T5 logs the tokens before corruption, and the race counts those after it.
    return statistics.median(speeds) * (512 / 568 if name == "t5" else 1), table.write_config(
        model.config
    )


def theirs(name, config, compiled):
    import torch
    import transformers

    (_, batch, length), device = MODELS[name], "cuda" if HAS_GPU else "cpu"
    config = transformers.AutoConfig.for_model(**config, pad_token_id=1, decoder_start_token_id=0)
    auto = {"t5": "Seq2SeqLM", "bart": "Seq2SeqLM", "xlnet": "CausalLM"}.get(name, "MaskedLM")
    model = getattr(transformers, f"AutoModelFor{auto}").from_config(config).to(device).train()
    ids = torch.randint(5, config.vocab_size - 200, (batch, length))
    inputs = {"input_ids": ids, "labels": torch.where(torch.rand(ids.shape) < 0.15, ids, -100)}
    if name == "longformer":
        inputs["global_attention_mask"] = (torch.arange(length) == 0).long().repeat(batch, 1)
    if name == "t5":
        inputs["labels"] = ids[:, :114].clone()
    if name == "bart":  # infilling shortens its source by a fifth
        inputs = {"input_ids": ids[:, : round(0.8 * length)], "labels": ids}
    if name == "xlnet":
        model.transformer.reuse_len = length // 2
        inputs |= {
            "labels": ids[:, :85].clone(),
            "target_mapping": torch.eye(length)[:85].repeat(batch, 1, 1),
            "perm_mask": (torch.arange(length) < 85).float().repeat(batch, length, 1),
            "token_type_ids": ids % 2,
        }
    inputs = {key: value.to(device) for key, value in inputs.items()}
    if name == "xlnet":
        inputs |= {
            "mems": [torch.zeros(config.mem_len, batch, WIDTH, device=device)] * 4,
            "use_mems": True,
        }
    forward = torch.compile(model) if compiled else model
    optimizer, speeds = torch.optim.AdamW(model.parameters(), 1e-4, fused=True), []
    for _ in range(4):
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=HAS_GPU):
            loss = forward(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step(), optimizer.zero_grad(), loss.item()
        speeds.append(batch * length / (time.perf_counter() - start))
    return statistics.median(speeds[1:])


def cost(name, length, layers=4, runs=2):
    """Microseconds and temporary kilobytes for each token."""
    import jax
    import numpy as np

    from pretrain_jax.config import get_config
    from pretrain_jax.recipes.pretrain_setup import make_model

    model = make_model(get_config(MODELS[name][0], fields(name, 1, length, layers)), VOCAB)
    params = jax.tree.map(
        lambda x: jax.numpy.full(x.value.shape, 0.01),
        model.shapes(),
        is_leaf=lambda x: hasattr(x, "names"),
    )
    ids = np.random.default_rng(0).integers(VOCAB, size=(1, length))

    def loss(params, ids, key):
        return (model.apply(params, ids, key=key).states ** 2).mean()

    step = jax.jit(jax.grad(loss)).lower(params, ids, jax.random.key(0)).compile()
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        jax.block_until_ready(step(params, ids, jax.random.key(0)))
        seconds.append(time.perf_counter() - start)
    return min(
        seconds, default=0
    ) / length * 1e6, step.memory_analysis().temp_size_in_bytes / length / 1e3


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["race", "lengths", "depths"])
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--data", nargs="+")
    parser.add_argument(
        "--compile", action="store_true", help="run transformers under torch.compile"
    )
    options, say = parser.parse_args(), functools.partial(print, flush=True)
    for name in options.models:
        if options.what == "race":
            speed, config = apart(ours, name, options.data)
            peer = apart(theirs, name, config, options.compile)
            say(f"{name}: {speed:,.0f} tokens/s, transformers {peer:,.0f}: {speed / peer:.2f}x")
        for length in (2048, 16_384) if options.what == "lengths" else ():
            say(
                "{} at {}: {:.0f} us and {:.1f} kB a token".format(
                    name, length, *cost(name, length)
                )
            )
        for layers in (8, 16) if options.what == "depths" else ():
            # What a longer row adds, which leaves out the weights' own copies.
            short, long = (cost(name, n, layers, runs=0)[1] * n for n in (4096, 8192))
            say(f"{name} of {layers} layers: {(long - short) / 4096:.1f} kB a further token")
