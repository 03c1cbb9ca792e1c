import math

import pytest

from pretrain_jax.metrics.generation import bleu, cider, generation, meteor, rouge


@pytest.mark.parametrize(
    "texts", [["今天下雨了", "我们不出门"], ["The cat sat down.", "Größe zählt hier nicht"]]
)
def test_a_text_against_itself_is_perfect_in_any_script(texts):
    scores = generation(texts, [[text] for text in texts])
    assert scores.pop("meteor") > 0.99  # one chunk still costs a little
    assert scores == pytest.approx(dict.fromkeys(scores, 1) | {"bleu": 100, "cider": 10})


def test_values_worked_out_by_hand():
    found, wanted = ["今天不下雨"], [["今天下雨"]]
    assert rouge(found, wanted) == pytest.approx(
        {"rouge1": 8 / 9, "rouge2": 4 / 7, "rougeL": 8 / 9}
    )
    assert bleu(["a b c d e"], [["a b c d f"]]) == pytest.approx(
        100 * (4 / 5 * 3 / 4 * 2 / 3 / 2) ** 0.25
    )
    assert bleu(["甲乙丙丁戊"], [["甲乙丙丁己"]]) == bleu(["a b c d e"], [["a b c d f"]])
    # Precision 4/5 and recall 1, in two chunks.
    assert meteor(found, wanted) == pytest.approx(0.8 / (0.9 * 0.8 + 0.1) * (1 - 0.5 * 0.5**3))
    assert meteor(["cats walked"], [["cat walking"]]) == pytest.approx(1 - 0.5 / 8)
    # "x" is in every set and weighs nothing. One unigram of two is right, and a word is missing.
    expected = 10 / 4 * (1 / math.sqrt(2)) * math.exp(-1 / 72) / 2
    assert cider(["a x", ""], [["a b x"], ["c x"]]) == pytest.approx(expected)


def test_each_text_may_have_its_own_number_of_references():
    scores = generation(["a b c d", "e f g h"], [["z", "a b c d"], ["e f g h"]])
    assert scores["bleu"] == pytest.approx(100) and scores["rougeL"] == scores["exact_match"] == 1
