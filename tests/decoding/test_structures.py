import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from pretrain_jax.decoding import arc_standard
from pretrain_jax.decoding.structures import best_tree, viterbi
from pretrain_jax.objectives.crf import crf_loss


def is_tree(heads):
    def root_of(word):
        for _ in heads:
            word = word and heads[word - 1]
        return word

    return heads.count(0) == 1 and not any(map(root_of, range(1, len(heads) + 1)))


def is_projective(heads):
    arcs = [sorted((word, head)) for word, head in enumerate(heads, 1)]
    return not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(arcs, 2))


TREES = [list(heads) for heads in itertools.product(range(6), repeat=5) if is_tree(heads)]


@pytest.mark.parametrize("words", [1, 4])
def test_the_crf_agrees_with_every_path_written_out(words):
    rng = np.random.default_rng(words)
    transitions = np.float32(rng.normal(size=(4, 4)))
    emissions = np.float32(rng.normal(size=(6, 3)))
    scores = {
        path: emissions[range(words), path].sum() + transitions[(3, *path), (*path, 3)].sum()
        for path in itertools.product(range(3), repeat=words)
    }
    assert tuple(viterbi(transitions, emissions[:words])) == max(scores, key=scores.get)
    tags = np.array([2, 0, 1, 1, 2, 2])
    loss = jax.jit(crf_loss)(transitions, emissions, tags, np.arange(6) < words)
    wanted = logsumexp(list(scores.values())) - scores[tuple(tags[:words])]
    assert loss == pytest.approx(wanted, rel=1e-5)


def test_the_spanning_tree_is_the_best_of_all_trees():
    assert len(TREES) == 5**4
    for scores in np.random.default_rng(0).normal(size=(200, 5, 6)):
        assert best_tree(scores) == TREES[scores[range(5), TREES].sum(1).argmax()]
    assert best_tree(np.zeros((1, 2))) == [0]


def test_the_oracle_rebuilds_each_projective_tree_and_comes_close_to_the_rest():
    for heads in TREES:
        arcs = list(zip(heads, [0, 1, 2, 1, 0], strict=True))
        steps = iter(np.eye(7)[arc_standard.oracle(arcs)[1]])
        built = arc_standard.parse(5, lambda state, steps=steps: next(steps))
        assert (built == arcs) == is_projective(heads)
        assert [relation for _, relation in built] == [0, 1, 2, 1, 0]


def test_any_scores_give_a_tree():
    rng = np.random.default_rng(0)
    for words in [1, 2, 7] * 20:
        assert is_tree(
            [head for head, _ in arc_standard.parse(words, lambda _: rng.normal(size=5))]
        )
