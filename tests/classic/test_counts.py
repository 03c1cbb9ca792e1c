import collections
import math
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from pretrain_jax.classic import counts
from pretrain_jax.classic.ngrams import NGrams
from pretrain_jax.data.lexicons import Splitting
from pretrain_jax.data.word_stream import DOCUMENT_END, UNKNOWN, count_words, look_up
from pretrain_jax.errors import UserError
from tests.support import stories

BOOK = ["我 喜欢 自然 语言 处理 。", "我 爱 深度 学习 。", "我 喜欢 机器 学习 。"]
SPACED = Splitting(tokenized=True, words="spaces")


def spelled(stream):
    return " ".join([*stream.words, "‖", "|", "?"][n] for n in stream.ids)


def test_what_a_word_is():
    text = ["The cat's hat,\nthe <unk> new_york", "हिन्दी Café\1ok 2010"]
    assert (
        spelled(count_words(text, Splitting()))
        == "the cat s hat | the unk new_york ‖ हिन्दी café ok 2010 ‖"
    )
    as_written = Splitting(lowercase=False, tokenized=True)
    assert spelled(count_words(text[:1], as_written)) == "The cat's hat, | the <unk> new_york ‖"
    stream = count_words(["b a a c\nb a"], Splitting(), min_count=2)
    assert spelled(stream) == "b a a ? | b a ‖" and stream.counts.tolist() == [3, 2]
    with pytest.raises(UserError, match=r"lower corpus\.min_count"):
        count_words(["a b"], Splitting(), min_count=2)


@pytest.mark.parametrize("tokenized", [False, True])
def test_unsegmented_chinese_is_never_one_word_a_line(tokenized, tmp_path):
    text = ["我们喜欢学习BERT模型\n今天北京的天气很好"]
    found = count_words(text, Splitting(tokenized=tokenized))
    assert spelled(found).startswith("我们 喜欢 学习 bert 模型 | 今天 北京 的 天气")
    (tmp_path / "words").write_text("我们喜欢\n模型\n", "utf-8")
    found = count_words(text, Splitting(tokenized=tokenized, words=str(tmp_path / "words")))
    assert spelled(found).startswith("我们喜欢 学 习 bert 模型 |")
    with pytest.raises(UserError, match="not segmented"):
        count_words(text, Splitting(tokenized=tokenized, words="spaces"))


@pytest.mark.parametrize("by_distance", [False, True])
def test_cooccurrences_are_those_of_a_double_loop(by_distance):
    documents = [text.replace(". ", "\n") for text in stories(40)]
    stream = count_words(documents, Splitting(), min_count=3)
    wanted = np.zeros((len(stream.words),) * 2)
    for line in "\n".join(documents).lower().replace(".", "").split("\n"):
        ids = [stream.words.index(word) for word in line.split() if word in stream.words]
        for i, a in enumerate(ids):
            for j, b in enumerate(ids):
                wanted[a, b] += 1 / abs(i - j) ** by_distance if 0 < abs(i - j) <= 3 else 0
    found = counts.cooccurrences(stream.blocks(50), len(stream.words), 3, by_distance)
    np.testing.assert_allclose(found.toarray(), wanted, rtol=1e-5)
    assert found.nnz == np.count_nonzero(wanted)


def test_counting_takes_no_more_memory_for_more_of_the_same_text():
    block = np.append(np.random.default_rng(0).integers(0, 20_000, 5000), DOCUMENT_END)

    def peak(copies):
        tracemalloc.start()
        counts.cooccurrences([block] * copies, 20_000, 5)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(40) < 1.2 * peak(4) < 5e6  # a dense table would take 1.6e9


def test_pmi_tfidf_and_bags_by_hand():
    stream = count_words(BOOK, SPACED)
    size, at = len(stream.words), stream.words.index
    table = counts.cooccurrences(stream.blocks(), size, window=10)
    assert table[at("我"), at("喜欢")] == 2 and table.sum() == 70
    assert counts.pmi(table)[at("机器"), at("学习")] == pytest.approx(math.log2(70 / (4 * 8)))
    negative = at("喜欢"), at("学习")
    assert counts.pmi(table)[negative] == pytest.approx(math.log2(70 / (9 * 8)), abs=1e-6)
    assert counts.ppmi(table)[negative] == 0 and counts.ppmi(table).max() == counts.pmi(table).max()

    bags = sparse.vstack(list(counts.bags(stream.blocks(3), size)), "csr")
    assert bags.sum(1).tolist() == [6, 5, 5] and bags[1, at("爱")] == 1
    weights = counts.idf(bags)[[at("我"), at("学习"), at("爱")]]
    np.testing.assert_allclose(weights, np.log2([1, 1.5, 3]), atol=1e-6)


@pytest.mark.parametrize("width", [3, 15, 50])
def test_latent_vectors_are_the_top_singular_vectors(width):
    matrix = sparse.random_array((30, 20), density=0.3, rng=0, dtype=np.float32).tocsr()
    u, s, _ = np.linalg.svd(matrix.toarray(), full_matrices=False)
    found = counts.latent(matrix, width, power=1)
    np.testing.assert_allclose(abs(found), abs(u * s)[:, :width], atol=1e-3)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_ngram_probabilities_are_those_of_the_formula(order):
    stream = count_words(stories(30), Splitting(), min_count=2)
    index = {word: n for n, word in enumerate(stream.words)}

    def grams(texts):
        for text in texts:
            words = [w if w in index else "?" for w in text.lower().replace(".", "").split()]
            line = ["<s>"] * (order - 1) + words + ["</s>"]
            yield from (tuple(line[n : n + order]) for n in range(len(words) + 1))

    seen, texts = collections.Counter(grams(stories(30))), [*stories(5, seed=1), "zebra cat the"]
    histories = collections.Counter(gram[:-1] for gram in seen.elements())
    wanted = [(seen[g] + 0.5) / (histories[g[:-1]] + 0.5 * (len(index) + 2)) for g in grams(texts)]
    model = NGrams(NGrams.count(stream.ids, len(index), order).levels, delta=0.5)
    (ids,) = look_up(texts, Splitting(), index)
    assert UNKNOWN in ids
    np.testing.assert_allclose(np.exp(model.log_probabilities(ids)), wanted)
    for end in (1, 3, len(ids) - 1):
        following = model.following(ids[:end])
        assert following.sum() == pytest.approx(1) and following[ids[end - 1]] == pytest.approx(
            wanted[end - 1]
        )

    def loss(delta):
        return -NGrams(model.levels, delta).log_probabilities(ids).mean()

    assert loss(model.tuned(ids).delta) <= min(map(loss, np.logspace(-4, 2, 13))) + 1e-9
