"""What published checkpoints look at."""

import lzma

import numpy as np
import torch
import transformers

from pretrain_jax import load
from pretrain_jax.analysis.attention import attention_maps
from pretrain_jax.analysis.heads import study_heads


def test_the_three_kinds_of_map_are_those_of_transformers():
    name, text, target = "google-t5/t5-small", "translate English to German: A house.", "Ein Haus."
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        text, text_target=target, return_tensors="pt"
    )
    peer = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, attn_implementation="eager")
    with torch.no_grad():
        output = peer(**batch, output_attentions=True)
    maps = attention_maps(load(name), text, target=target)
    for ours, theirs in {"self": "encoder", "decoder": "decoder", "cross": "cross"}.items():
        wanted = torch.cat(output[f"{theirs}_attentions"])
        np.testing.assert_allclose(maps[ours].weights, wanted, atol=2e-5)


def test_the_heads_of_clark_et_al_come_out_on_top(data, tmp_path):
    text = lzma.decompress((data / "ud_en_ewt/en_ewt-ud-dev.conllu.xz").read_bytes()).decode()
    short = [tree for tree in text.split("\n\n") if "\tobj\t" in tree and "\n18\t" not in tree]
    (tmp_path / "a.conllu").write_text("\n\n".join(short[::2]), "utf-8")
    relations = study_heads(load("google-bert/bert-base-uncased"), tmp_path / "a.conllu")[
        "relations"
    ]
    for name, head in (("obj", 9), ("det", 10)):
        row = relations[name]
        assert (row["layer"], row["head"], row["direction"]) == (7, head, "from")
        assert row["accuracy"] > max(0.8, row["baseline"] + 0.2)
