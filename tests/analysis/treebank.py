"""Random trees, as data and as CoNLL-U."""

import numpy as np

WORDS = ["The", "cat", "herons", "paints", "riverbridge", "Her", ".", "[SEP]"]
TAGS = ["DET", "NOUN", "NOUN", "VERB", "PROPN", "PRON", "PUNCT", "X"]


def random_heads(length, rng):
    order, heads = rng.permutation(length), [0] * length
    for n in range(1, length):
        heads[order[n]] = int(order[rng.integers(n)]) + 1
    return heads


def random_sentences(count, seed=0, longest=6):
    """Each word is (form, tag, head, relation, entity)."""
    rng, sentences = np.random.default_rng(seed), []
    for length in rng.integers(1, longest + 1, count):
        sentence = []
        for n, head in zip(rng.choice(8, length), random_heads(length, rng), strict=True):
            entity = int(rng.integers(1, 3)) if TAGS[n] in ("NOUN", "PROPN", "PRON") else 0
            sentence.append((WORDS[n], TAGS[n], head, TAGS[n].lower() if head else "root", entity))
        sentences.append(sentence)
    return sentences


def write_treebank(path, sentences, per_document=2):
    lines = []
    for number, sentence in enumerate(sentences):
        lines += ["# newdoc"] * (number % per_document == 0)
        for n, (form, tag, head, relation, entity) in enumerate(sentence, 1):
            misc = f"Entity=({entity}-thing)" if entity else "_"
            lines.append(f"{n}\t{form}\t_\t{tag}\t_\t_\t{head}\t{relation}\t_\t{misc}")
        lines.append("")
    path.write_text("\n".join(lines), "utf-8")
    return path
