"""Trainers for models that are counted in one go: n-grams, LSA, LSI and bags of words."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from pretrain_jax import checkpoints
from pretrain_jax.classic import counts
from pretrain_jax.classic.ngrams import NGrams
from pretrain_jax.data.word_stream import LINE_END, UNKNOWN, WordStream
from pretrain_jax.declared import declare
from pretrain_jax.errors import choose, require
from pretrain_jax.recipes.word_runs import NO_PAIRS, WordRun, at_least, word_run
from pretrain_jax.training import runs
from pretrain_jax.training.logs import say

MAX_ORDER = 10
# The text, the kind of model, its arrays, and what is to be said of it.
Counted = tuple[WordStream, str, dict[str, np.ndarray], dict[str, Any]]


def _trainer(count: Callable[[WordRun], Counted]) -> Callable[..., dict[str, Any]]:
    """The result is saved as the checkpoint of step 1."""

    @declare("trainer")
    @functools.wraps(count)
    def trainer(*arguments: Any, **options: Any) -> dict[str, Any]:
        with word_run(*arguments, **options) as run:
            folder = run.workdir
            if folder.steps():
                say("This run is complete.")
                return {"step": 1, **folder.record()["classic"]["facts"]}
            stream, kind, arrays, facts = count(run)
            facts = {"vocabulary": len(stream.words), **facts}
            shapes = {name: [array.shape, array.dtype.name] for name, array in arrays.items()}
            run.begin(stream, kind, arrays=shapes, facts=facts)
            with checkpoints.Saver(folder.checkpoints, keep=1) as saver:
                saver.save(1, {"params": arrays}, {"step": 1}, {})
            runs.share(folder)
            return {"step": 1, **facts}

    return trainer


@_trainer
def ngram(run: WordRun) -> Counted:
    config = run.config
    require(1 <= config.order <= MAX_ORDER, f"config.order must lie between 1 and {MAX_ORDER}.")
    require(0 < config.held_out < 1, "config.held_out must lie between 0 and 1.")
    at_least(config, 0, "delta")
    stream, facts = run.read(), {"delta": config.delta}
    count = functools.partial(NGrams.count, words=len(stream.words), order=config.order)
    if not config.delta:
        ends = np.flatnonzero(stream.ids <= LINE_END)
        require(len(ends) > 1, "Tuning delta takes more than one line of text. Set config.delta.")
        cut = ends[-1 - min(math.ceil(config.held_out * len(ends)), len(ends) - 1)] + 1
        # A word that is in the vocabulary only thanks to the held-out lines would be unknown.
        seen = np.bincount(stream.ids[:cut][stream.ids[:cut] >= 0], minlength=len(stream.words))
        is_rare = (stream.ids >= 0) & (seen < config.corpus.min_count)[stream.ids.clip(0)]
        counted, held_out = np.split(np.where(is_rare, UNKNOWN, stream.ids), [cut])
        tuned = count(counted).tuned(held_out)
        loss = -tuned.log_probabilities(held_out).mean()
        facts = {"delta": tuned.delta, "held_out_perplexity": math.exp(loss)}
    arrays = {
        f"{part}_{number}": getattr(level, part)
        for number, level in enumerate(count(stream.ids).levels)
        for part in ("data", "indices", "indptr")
    }
    return stream, "ngram", arrays, facts


@_trainer
def lsa(run: WordRun) -> Counted:
    config = run.config
    weightings = {"counts": lambda table: table, "pmi": counts.pmi, "ppmi": counts.ppmi}
    weigh = choose("weighting", config.weighting, weightings)
    stream = run.read()
    table = counts.cooccurrences(stream.blocks(), len(stream.words), config.window)
    require(table.nnz, f"{NO_PAIRS}.")
    table = weigh(table)
    require(table.count_nonzero(), "No two words of this text are more often together than apart.")
    return stream, "vectors", {"input": counts.latent(table, config.width, config.power)}, {}


def _documents(run: WordRun) -> tuple[WordStream, sparse.csr_array, np.ndarray]:
    """The text, its bags of words, and the weight of each word."""
    by_rarity = choose("weighting", run.config.weighting, {"counts": False, "tfidf": True})
    stream = run.read(by_line=True)
    bags = sparse.vstack(list(counts.bags(stream.blocks(), len(stream.words))), "csr")
    weights = counts.idf(bags) if by_rarity else np.ones(len(stream.words), np.float32)
    require(weights.any(), "Every word is in every document, so none has weight. Give more.")
    return stream, bags, weights


@_trainer
def lsi(run: WordRun) -> Counted:
    """A word's vector has its weight in it, so that a text's is the sum or mean of its words'."""
    stream, bags, weights = _documents(run)
    topics = counts.latent((bags * weights).T.tocsr(), run.config.width, run.config.power)
    return stream, "vectors", {"input": weights[:, None] * topics}, {"documents": bags.shape[0]}


@_trainer
def bag(run: WordRun) -> Counted:
    stream, bags, weights = _documents(run)
    return stream, "bag", {"weights": weights}, {"documents": bags.shape[0]}
