import numpy as np
import pytest
from scipy import stats

from pretrain_jax.classic import scores
from pretrain_jax.classic.vectors import Vectors, linear_map
from pretrain_jax.data.word_lists import read_analogies, read_dictionary, read_ratings
from pretrain_jax.errors import UserError

# king - man + woman lies nearest to king, and to King, but neither may be the answer.
ROYAL = {
    "man": [0, 1, 0.1],
    "woman": [0, 1, -0.1],
    "king": [1, 0, 0.1],
    "King": [1, 0, 0],
    "queen": [1, 0, -0.6],
    "apple": [-1, -0.5, 0],
}
VECTORS = Vectors(list(ROYAL), np.array(list(ROYAL.values()), np.float32))


def test_the_query_words_are_never_the_answer():
    (answers,) = VECTORS.analogies([["man", "King", "WOMAN"]], top=10)
    assert [word for word, _ in answers] == ["queen", "apple"]
    ((word, cosine),), _ = VECTORS.neighbors(["man", "apple"], top=1)
    assert word == "woman" and cosine == pytest.approx(0.99 / 1.01)
    assert VECTORS["King"].tolist() == [1, 0, 0] and VECTORS.row("KING") == 2


def test_an_unknown_word_is_named():
    with pytest.raises(UserError, match=r"'quen' is not among the model's 6 words.*'queen'"):
        VECTORS.neighbors(["man", "quen"])


def test_scores_report_what_they_skipped():
    royal = [["Man", "King", "Woman", "Queen"], ["man", "king", "woman", "apple"]]
    found = scores.analogy(VECTORS, {"royal": royal, "fruit": [["man", "apple", "king", "pear"]]})
    sizes = {"examples": 2, "skipped": 1, "coverage": 2 / 3, "vocabulary": 6}
    assert found == sizes | {
        "accuracy": 0.5,
        "sections": {"royal": {"examples": 2, "accuracy": 0.5}},
    }
    pairs = [("man", "woman", 9), ("man", "king", 1), ("man", "apple", 2), ("man", "pear", 0)]
    found = scores.similarity(VECTORS, pairs)
    assert found["spearman"] == pytest.approx(0.5) and found["coverage"] == 0.75
    with pytest.raises(UserError, match="only 0 of the 1"):
        scores.similarity(VECTORS, pairs[3:])


@pytest.mark.parametrize("orthogonal", [True, False])
def test_a_map_from_some_pairs_translates_the_others(orthogonal):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 8))
    y = x @ stats.ortho_group.rvs(10, random_state=0)[:8] + rng.normal(0, 0.05, (60, 10))
    source, target = (
        Vectors([f"a{n}" for n in range(60)], x),
        Vectors([f"b{n}" for n in range(60)], y),
    )
    pairs = [(f"a{n}", f"b{n}") for n in range(61)]
    mapping, known = linear_map(source, target, pairs[30:], orthogonal)
    assert known == 30 and np.allclose(mapping @ mapping.T, np.eye(8)) == orthogonal
    assert (
        scores.translation(Vectors(source.words, x @ mapping), target, pairs[:30])["accuracy"] == 1
    )
    with pytest.raises(UserError, match="know 3 pair"):
        linear_map(source, target, pairs[:3])


@pytest.mark.parametrize(
    "text",
    [
        "# From a test\ntiger\tcat\t7.5\nold\tnew\t1\n",
        "\ufeffRatings\r\n\r\nWord 1,Word 2,Human (mean)\r\ntiger,cat,7.5\r\n,,\r\nold,new,1\r\n",
        'a;b;c\n"tiger";"cat";"7,5"\nold;new;1\n',
        "word1\tword2\tPOS\tSimLex999\tconc\ntiger\tcat\tN\t7.5\t4\nold\tnew\tA\t1\t2\n",
        "1,tiger,cat,7.5\n2,old,new,1\n",
        "Word 1, Word 2, Mean\ntiger, cat, 7.5\nold, new, 1",
        "tiger  cat 7.5\nold new 1",
    ],
)
@pytest.mark.filterwarnings("ignore:.*taken for a heading")
def test_ratings_as_people_save_them(text, tmp_path):
    (tmp_path / "pairs").write_bytes(text.encode())
    assert read_ratings(tmp_path / "pairs") == [("tiger", "cat", 7.5), ("old", "new", 1)]


def test_a_bad_line_of_a_word_list_is_named(tmp_path):
    (path := tmp_path / "list").write_text(": one\na b c d\n: two\ne f g h\n")
    assert read_analogies(path) == {"one": [list("abcd")], "two": [list("efgh")]}
    with pytest.raises(UserError, match="line 2 is not two words and a rating"):
        read_ratings(path)
    path.write_text("tiger,cat,n/a\nold,new,1\n")
    with pytest.warns(match="line 1 is not two words and a rating"):
        assert read_ratings(path) == [("old", "new", 1)]
    path.write_text("Hund\tdog\nNew York\tNew York\nKatze\n")
    with pytest.raises(UserError, match="line 3 is not a word and its translation"):
        read_dictionary(path)
