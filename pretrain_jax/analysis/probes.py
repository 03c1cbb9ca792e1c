"""Two small models that are trained on one layer's frozen states, and scored on other sentences."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from scipy import sparse, stats

from pretrain_jax.errors import require
from pretrain_jax.tasks.packing import pack_rows

States = Float[Array, "words width"]  # standardised: the training words', then the others'
Scores = dict[str, float | None]
WORDS_A_STEP = 512


class Sentence(NamedTuple):
    words: Sequence[str]
    tags: Sequence[str] = ()
    heads: Sequence[int] = ()
    relations: Sequence[str] = ()


class LinearProbe:
    """A softmax over tags, and another for the control task of Hewitt and Liang (2019).

    There each word type has a random tag, so a probe can score only by remembering words.
    The baseline gives each word its most frequent tag.
    """

    def __init__(
        self, train: Sequence[Sentence], dev: Sequence[Sentence], steps: int = 0, seed: int = 0
    ) -> None:
        rng, both = np.random.default_rng(seed), [*train, *dev]
        self.known = known = sum(len(sentence.words) for sentence in train)
        tags = _numbered([tag for sentence in both for tag in sentence.tags])
        words = _numbered([word.casefold() for sentence in both for word in sentence.words])
        self.classes = int(tags[:known].max()) + 1  # later numbers are never predicted
        require(
            self.classes > 1, "Every training word has the same tag. Name a column with --label."
        )
        self.labels = np.stack([tags, rng.choice(tags[:known], words.max() + 1)[words]], 1)
        self.batches = _batches(known, WORDS_A_STEP, steps, rng)
        usual = np.full(words.max() + 1, np.bincount(tags[:known]).argmax())
        for (word, tag), _ in Counter(zip(words[:known], tags, strict=False)).most_common()[::-1]:
            usual[word] = tag
        self.baselines: Scores = {"accuracy": float((usual[words] == tags)[known:].mean())}

    def __call__(self, states: States) -> Scores:
        width, shape = states.shape[1], (2, self.classes)
        start, data = (jnp.zeros((width, *shape)), jnp.zeros(shape)), (states, self.labels)
        weights = _fit(_tag_loss, start, data, self.batches, 0.1 / width**0.5)
        guesses = np.asarray(_logits(weights, states[self.known :])).argmax(-1)
        accuracy, control = (guesses == self.labels[self.known :]).mean(0).tolist()
        return {"accuracy": accuracy, "control": control, "selectivity": accuracy - control}


class StructuralProbe:
    """A linear map under which squared distances between words are those in the tree.

    It is Hewitt and Manning's (2019). The baselines are those of a chain from left to right.
    """

    def __init__(
        self,
        train: Sequence[Sentence],
        dev: Sequence[Sentence],
        steps: int = 0,
        seed: int = 0,
        rank: int = 128,
    ) -> None:
        lengths = [len(sentence.words) for sentence in [*train, *dev]]
        starts, width = np.cumsum([0, *lengths]), max(lengths[: len(train)])
        rows = pack_rows(lengths[: len(train)], width)
        # Sentences share rows. A pair of words that is not one sentence's has distance 0.
        words, sizes = np.zeros((len(rows), width), np.int32), np.ones((len(rows), width), np.int32)
        distances = np.zeros((len(rows), width, width), np.uint16)
        for row, members in enumerate(rows):
            for n, stop in zip(members, np.cumsum([lengths[n] for n in members]), strict=True):
                own = np.s_[stop - lengths[n] : stop]
                words[row, own], sizes[row, own] = range(starts[n], starts[n + 1]), lengths[n]
                distances[row, own, own] = tree_distances(train[n].heads)
        self.rows, self.rank, self.seed = jax.device_put((words, sizes, distances)), rank, seed
        size = max(1, WORDS_A_STEP // width)
        self.batches = _batches(len(rows), size, steps, np.random.default_rng(seed))

        by_length = defaultdict(list)
        for start, sentence in zip(starts[len(train) :], dev, strict=False):
            is_word = [relation != "punct" for relation in sentence.relations]
            entry = start + np.arange(len(is_word)), tree_distances(sentence.heads), is_word
            by_length[len(is_word)].append(entry)
        self.groups = [tuple(map(np.array, zip(*g, strict=True))) for g in by_length.values()]
        self.baselines = self.score(lambda words: abs(words[:, None] - words[..., None]))

    def __call__(self, states: States) -> Scores:
        shape = states.shape[1], min(self.rank, states.shape[1])
        scale = (2 / (shape[0] * shape[1])) ** 0.5  # unrelated words start 4 apart
        start = np.random.default_rng(self.seed).normal(0, scale, shape).astype(np.float32)
        matrix = _fit(_distance_loss, start, (states, *self.rows), self.batches, scale / 4)
        points = np.asarray(states @ matrix)
        return self.score(lambda words: _squared_distances(points[words]))

    def score(self, distances_of: Callable[[np.ndarray], np.ndarray]) -> Scores:
        """UUAS leaves out punctuation. Spearman is a mean over words, then over lengths 5 to 50."""
        right, arcs, correlations = 0, 0, []
        for words, gold, is_word in self.groups:
            found, length = distances_of(words), words.shape[1]
            pairs = np.nonzero(np.triu(is_word[:, None] & is_word[..., None], 1))
            ends = pairs[0] * length + pairs[1], pairs[0] * length + pairs[2]
            # One graph holds all these sentences. A weight of 0 would be no edge.
            graph = sparse.csr_matrix((found[pairs] + 1.0, ends), (words.size, words.size))
            a, b = sparse.csgraph.minimum_spanning_tree(graph).nonzero()
            right += int((gold.reshape(-1, length)[a, b % length] == 1).sum())
            arcs += int((gold[pairs] == 1).sum())
            if 5 <= length <= 50:
                ranks = (stats.rankdata(x, axis=-1) for x in (found, gold))
                correlations.append(np.nan_to_num(stats.pearsonr(*ranks, axis=-1)[0]).mean())
        spearman = float(np.mean(correlations)) if correlations else None
        return {"uuas": right / arcs if arcs else None, "spearman": spearman}


def tree_distances(heads: Sequence[int]) -> Int[np.ndarray, "n n"]:
    """The arcs on the way up from one word that are not on the other's, and the reverse."""
    above = np.zeros((len(heads), len(heads)), np.float32)
    for row, word in enumerate(range(1, len(heads) + 1)):
        while word:
            above[row, word - 1], word = 1, heads[word - 1]
    return _squared_distances(above).astype(np.uint16)


def _squared_distances(points: Any) -> Any:
    """[..., n, size] to [..., n, n], in NumPy or JAX."""
    squares = (points * points).sum(-1)
    return squares[..., None] + squares[..., None, :] - 2 * points @ points.swapaxes(-1, -2)


def _distance_loss(matrix: Array, data: tuple[Array, ...], rows: Array) -> Array:
    states, (words, sizes, gold) = data[0], (part[rows] for part in data[1:])
    errors = abs(_squared_distances(states[words] @ matrix) - gold) * (gold > 0)
    return (errors / sizes[..., None] ** 2).sum()


def _logits(weights: tuple[Array, Array], states: States) -> Float[Array, "words 2 tags"]:
    return jnp.tensordot(states, weights[0], 1) + weights[1]


def _tag_loss(weights: tuple[Array, Array], data: tuple[Array, Array], words: Array) -> Array:
    logits, labels = _logits(weights, data[0][words]), data[1][words]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@functools.partial(jax.jit, static_argnums=0)
def _fit(loss: Callable[..., Array], weights: Any, data: Any, batches: Array, rate: float) -> Any:
    """Adam, at a rate that falls to 0. So nothing is chosen by the sentences that score it."""
    optimizer = optax.adam(lambda step: rate * (1 - step / len(batches)))

    def step(carried: Any, batch: Array) -> tuple[Any, None]:
        weights, state = carried
        updates, state = optimizer.update(jax.grad(loss)(weights, data, batch), state)
        return (optax.apply_updates(weights, updates), state), None

    return jax.lax.scan(step, (weights, optimizer.init(weights)), batches)[0][0]


def _batches(
    count: int, size: int, steps: int, rng: np.random.Generator
) -> Int[np.ndarray, "steps size"]:
    """Without `steps`, ten passes, and more where that would be under 300 steps."""
    size = min(size, count)
    steps = steps or max(300, 10 * count // size)
    passes = [rng.permutation(count) for _ in range(-(-steps * size // count))]
    return np.concatenate(passes)[: steps * size].reshape(steps, size)


def _numbered(names: Sequence[str]) -> Int[np.ndarray, " n"]:
    """In the order of first appearance."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)
