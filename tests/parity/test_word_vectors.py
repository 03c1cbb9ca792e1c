"""Word vectors and TF-IDF against gensim, and the corpus tools on real files."""

import lzma
import re

import numpy as np
import pytest
from gensim.corpora import Dictionary
from gensim.models import KeyedVectors, TfidfModel

from pretrain_jax import evaluate, export, pretrain
from pretrain_jax.data.clean import clean
from pretrain_jax.data.lexicons import read_lexicon
from pretrain_jax.data.segment import cutter, score
from pretrain_jax.hub.vectors import load_vectors
from pretrain_jax.recipes.use_classic import predict_classic


@pytest.fixture(scope="module")
def ours(data, tmp_path_factory):
    """With capitals, so that the rules for letter case count."""
    workdir, text = tmp_path_factory.mktemp("vectors"), data / "enwiki_extracted/AA/wiki_0[0-2].xz"
    pretrain("skipgram", workdir, text, overrides={"corpus.lowercase": False, "width": 32})
    return workdir


@pytest.mark.parametrize("format", ["text", "binary", "glove"])
def test_each_reads_the_others_files(format, ours, tmp_path):
    words, matrix = load_vectors(ours)
    export(ours, tmp_path / "ours", format=format)
    binary, bare = format == "binary", format == "glove"
    theirs = KeyedVectors.load_word2vec_format(tmp_path / "ours", binary=binary, no_header=bare)
    assert theirs.index_to_key == words and (theirs.vectors == matrix).all()
    theirs.save_word2vec_format(str(tmp_path / "theirs"), binary=binary, write_header=not bare)
    back = load_vectors(tmp_path / "theirs")
    assert back.words == words and (back.matrix == matrix).all()


def test_both_give_the_same_scores_and_neighbours(ours, data, tmp_path):
    export(ours, tmp_path / "ours.bin")
    theirs = KeyedVectors.load_word2vec_format(tmp_path / "ours.bin", binary=True)
    for name in ("wordsim353.tsv", "simlex999.txt"):
        pearson, spearman, unknown = theirs.evaluate_word_pairs(data / "wordsim_en" / name)
        found = evaluate(ours, data / "wordsim_en" / name, task="similarity")
        wanted = pearson.statistic, spearman.statistic, 1 - unknown / 100
        assert (found["pearson"], found["spearman"], found["coverage"]) == pytest.approx(
            wanted, abs=1e-4
        )

    questions = data / "wordsim_en/questions-words.txt.xz"
    (tmp_path / "questions").write_bytes(lzma.decompress(questions.read_bytes()))
    accuracy, sections = theirs.evaluate_word_analogies(tmp_path / "questions", restrict_vocab=5000)
    found = evaluate(ours, questions, task="analogy", limit=5000)
    assert found["examples"] == len(sections[-1]["correct"] + sections[-1]["incorrect"])
    assert accuracy > 0 and found["accuracy"] == pytest.approx(accuracy)

    (near,) = load_vectors(ours).neighbors(["1861"], top=5)
    assert dict(near) == pytest.approx(dict(theirs.most_similar("1861", topn=5)), abs=1e-5)


def test_tfidf_is_gensims(corpus_file, tmp_path):
    texts = list(filter(None, corpus_file.read_text("utf-8").split("\n")))
    documents = [re.findall(r"\w+", text.lower()) for text in texts]
    words = Dictionary(documents)
    theirs = TfidfModel(dictionary=words, normalize=False)
    pretrain("bag:tfidf", tmp_path, corpus_file)
    for document, found in zip(documents, predict_classic(tmp_path, texts), strict=True):
        wanted = {words[id_]: weight for id_, weight in theirs[words.doc2bow(document)]}
        assert found["bag"] == pytest.approx(wanted, rel=1e-5)


def test_forward_matching_scores_the_bakeoffs_baseline(data):
    lexicon = read_lexicon(data / "sighan2005/pku_training_words.utf8")
    found = score(
        cutter("forward", lexicon), data / "sighan2005/pku_test_gold.utf8.xz", lexicon=lexicon
    )
    figures = [found[name] for name in ("precision", "recall", "f1", "oov_rate")]
    assert np.round(figures, 3).tolist() == [0.843, 0.907, 0.874, 0.058]


def test_real_wikipedia_comes_out_clean(data, tmp_path):
    sources = [data / "enwiki_dump/enwiki-table-markup.xml.bz2", data / "zhwiki_extracted/doc"]
    assert clean(sources, tmp_path / "clean.txt")["documents"] >= 64 + 5
    text = (tmp_path / "clean.txt").read_text("utf-8")
    assert "数学" in text and not re.search(r"數學|（）|-\{|\{\{|\{\||\[\[|</?ref|&nbsp;|'''", text)
