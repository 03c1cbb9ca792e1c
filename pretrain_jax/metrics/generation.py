"""Scores for generated text. Each Chinese character counts as a word."""

import collections
import math
import re
import statistics
import types
from collections.abc import Sequence

from pretrain_jax.text.words import HAN, HAN_RUN

References = Sequence[Sequence[str]]  # one or more for each text
_WORD = re.compile(rf"[{HAN}]|[^\W_{HAN}]+")


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def bleu(texts: Sequence[str], references: References) -> float:
    """sacreBLEU's corpus score, from 0 to 100."""
    import sacrebleu

    sample = "".join(own[0] for own in references)
    is_chinese = 10 * len("".join(HAN_RUN.findall(sample))) > len(sample)
    most = max(map(len, references))
    streams = [[own[n] if n < len(own) else None for own in references] for n in range(most)]
    metric = sacrebleu.BLEU(tokenize="zh" if is_chinese else "13a", force=True)
    return metric.corpus_score(texts, streams).score  # type: ignore[arg-type]


def rouge(texts: Sequence[str], references: References) -> dict[str, float]:
    """Mean F1 against each text's best reference, without stemming."""
    from rouge_score.rouge_scorer import RougeScorer

    names = ["rouge1", "rouge2", "rougeL"]
    scorer = RougeScorer(names, tokenizer=types.SimpleNamespace(tokenize=words))
    scores = list(map(scorer.score_multi, references, texts))
    return {name: statistics.fmean(score[name].fmeasure for score in scores) for name in names}


def meteor(texts: Sequence[str], references: References) -> float:
    """With exact and stem matches. Synonyms would need WordNet, and serve English alone."""
    from nltk.translate.meteor_score import meteor_score

    no_synonyms = types.SimpleNamespace(synsets=lambda word: [])
    return statistics.fmean(
        meteor_score(list(map(words, own)), words(text), wordnet=no_synonyms)
        for text, own in zip(texts, references, strict=True)
    )


def cider(texts: Sequence[str], references: References) -> float:
    """CIDEr-D, from 0 to 10: TF-IDF cosines of 1- to 4-grams, clipped, with a length penalty."""

    def grams(text: list[str], n: int) -> collections.Counter[tuple[str, ...]]:
        return collections.Counter(tuple(text[i : i + n]) for i in range(len(text) - n + 1))

    found = list(map(words, texts))
    wanted = [list(map(words, own)) for own in references]
    total = 0.0
    for n in range(1, 5):
        sets = collections.Counter(
            g for own in wanted for g in {g for one in own for g in grams(one, n)}
        )

        def vector(text: list[str], n: int = n, sets: dict = sets) -> dict[tuple[str, ...], float]:
            return {
                g: c * math.log(len(wanted) / max(1, sets[g])) for g, c in grams(text, n).items()
            }

        for text, own in zip(found, wanted, strict=True):
            a = vector(text)
            for reference in own:
                b = vector(reference)
                overlap = sum(min(value, b.get(g, 0)) * b.get(g, 0) for g, value in a.items())
                norms = math.hypot(*a.values()) * math.hypot(*b.values())
                penalty = math.exp(-((len(text) - len(reference)) ** 2) / 72)
                total += penalty * overlap / (norms or 1) / len(own)
    return 10 * total / 4 / len(texts)


def generation(texts: Sequence[str], references: References) -> dict[str, float]:
    def plain(text: str) -> list[str]:
        return words(text) or text.split()

    pairs = zip(texts, references, strict=True)
    return {
        "bleu": bleu(texts, references),
        **rouge(texts, references),
        "meteor": meteor(texts, references),
        "cider": cider(texts, references),
        "exact_match": statistics.fmean(plain(text) in map(plain, own) for text, own in pairs),
    }
