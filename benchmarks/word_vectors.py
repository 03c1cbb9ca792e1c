"""Skip-gram or CBOW beside gensim: speed, whole command and scores, on the same words.

python benchmarks/word_vectors.py DATA skipgram|cbow [EPOCHS]

DATA holds enwiki_extracted/ and wordsim_en/. Each side is one process that reads a file of
lower-case words, trains with word2vec's defaults on all cores, and saves its vectors.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pretrain_jax.data.sources import Source
from pretrain_jax.recipes.use_classic import evaluate_classic

GENSIM = """
import os, sys, time
from gensim.models import Word2Vec
corpus, name, epochs, to = sys.argv[1:]
model = Word2Vec(vector_size=100, sg=name == "skipgram", workers=len(os.sched_getaffinity(0)))
model.build_vocab(corpus_file=corpus)
start = time.perf_counter()
model.train(corpus_file=corpus, total_words=model.corpus_total_words, epochs=int(epochs))
print(time.perf_counter() - start)
model.wv.save_word2vec_format(to, binary=True)
"""
# From the end of the reading to the end of the run, with compiling and saving.
OURS = """
import sys, time
from pretrain_jax.cli.main import main
from pretrain_jax.recipes.word_runs import WordRun
corpus, name, epochs, to = sys.argv[1:]
read, starts = WordRun.read, []
WordRun.read = lambda run: (read(run), starts.append(time.perf_counter()))[0]
main(["pretrain", "--config", name, "--data", corpus, "--workdir", to, "--config.epochs", epochs])
print(time.perf_counter() - starts[0])
"""


def write_corpus(data, path):
    lines = (line for text in Source.find(data).documents() for line in text.split("\n"))
    with path.open("w") as file:
        for words in filter(None, (re.findall("[a-z]+", line.lower()) for line in lines)):
            print(*words, file=file)


def timed(program, *arguments):
    with tempfile.TemporaryDirectory() as cache:  # nothing is compiled beforehand
        command, start = [sys.executable, "-c", program, *map(str, arguments)], time.perf_counter()
        out = subprocess.check_output(command, env=os.environ | {"PRETRAIN_JAX_CACHE": cache})
    return {"training": float(out.split()[-1]), "whole": time.perf_counter() - start}


def scores(vectors, tests):
    def score(task, name, limit=None):
        return evaluate_classic(vectors, tests / name, task=task, limit=limit)

    return {
        "wordsim353": score("similarity", "wordsim353.tsv")["spearman"],
        "simlex999": score("similarity", "simlex999.txt")["spearman"],
        "analogies": score("analogy", "questions-words.txt.xz", 30_000)["accuracy"],
    }


if __name__ == "__main__":
    data, name, epochs = Path(sys.argv[1]), sys.argv[2], int([*sys.argv, 5][3])
    corpus = Path(tempfile.gettempdir(), "enwiki_words.txt")  # kept for the next model
    if not corpus.exists():
        write_corpus(data / "enwiki_extracted", corpus.with_suffix(".part"))
        corpus.with_suffix(".part").replace(corpus)
    with corpus.open() as lines:
        words = epochs * sum(line.count(" ") + 1 for line in lines)
    with tempfile.TemporaryDirectory() as folder:
        for side, program in {"gensim": GENSIM, "ours": OURS}.items():
            seconds = timed(program, corpus, name, epochs, vectors := Path(folder, side))
            found = seconds | scores(vectors, data / "wordsim_en")
            figures = {key: round(value, 3) for key, value in found.items()}
            speed = round(words / seconds["training"])
            print(json.dumps({"model": name, "by": side, "words/s": speed, **figures}), flush=True)
