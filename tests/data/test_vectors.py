import struct

import numpy as np
import pytest

from pretrain_jax.data.vectors import read_vectors, write_vectors
from pretrain_jax.errors import UserError

ODD = ["new york", "\xa0", " ", "windows 7", ". . .", "2010", "#", "a\u2028b", "语言"]


def numbers(words):
    return np.random.default_rng(0).normal(size=(len(words), 3)).astype(np.float32)


@pytest.mark.parametrize("header", ["", f"{len(ODD)} 2\n"])
def test_words_that_are_or_hold_spaces_stay_in_line(header, tmp_path):
    lines = "".join(f"{word} {n}.5 -1e-2 \n" for n, word in enumerate(ODD))
    (tmp_path / "v").write_text(header + lines, "utf-8")
    words, matrix = read_vectors(tmp_path / "v")
    assert words == ODD
    np.testing.assert_allclose(matrix, [[n + 0.5, -0.01] for n in range(len(ODD))])


@pytest.mark.parametrize("format", ["text", "glove", "binary"])
@pytest.mark.parametrize("name", ["v.bin", "v.vec.gz"])
def test_whatever_is_written_reads_back(format, name, tmp_path):
    words = [w for w in ["web 2.0", "a ", *ODD] if format != "binary" or " " not in w]
    write_vectors(tmp_path / name, words, numbers(words), format)
    found, matrix = read_vectors(tmp_path / name)
    assert found == words and (matrix == numbers(words)).all()
    assert read_vectors(tmp_path / name, limit=2)[0] == words[:2]


@pytest.mark.parametrize(("format", "word"), [("binary", "new york"), ("text", "a\nb")])
def test_a_word_that_would_not_read_back_is_refused(format, word, tmp_path):
    with pytest.raises(UserError, match="cannot hold the word"):
        write_vectors(tmp_path / "v", [word], numbers([word]), format)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text", ["\ufeff2 2\r\na 1 2\r\n\r\nb 3 4\r\n", "a\t1\t2\nb\t3\t4", "a  1  2\nb  3 4\n"]
)
def test_files_as_people_save_them(text, tmp_path):
    (tmp_path / "v").write_bytes(text.encode())
    words, matrix = read_vectors(tmp_path / "v")
    assert words == ["a", "b"] and matrix.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 2\na 1 2\nb 3\n", "line 3 is not a word and 2"),
        ("2 2\na 1.5 2.5 3.5\nb 3 4\n", "line 2 is not a word and 2"),
        ("a 1 2\n\nb 3 4 5\n", "line 3 is not a word and 2"),
        ("a 1 2\nb nan 4\n", "line 2 is not a word and 2 finite"),
        ("a 1 2\nb\n", "line 2 is not"),
        ("3 2\na 1 2\nb 3 4\n", "line 1 counts 3 words, but 2 follow"),
        ("1 2\na 1 2\nb 3 4\n", "line 3 is one more than the 1 words"),
        ("just some text\n", "line 1 is not a word and its numbers"),
        ("", "holds no word vectors"),
    ],
)
def test_a_wrong_count_or_width_names_the_line(text, message, tmp_path):
    (tmp_path / "v").write_text(text)
    with pytest.raises(UserError, match=message):
        read_vectors(tmp_path / "v")


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_records_with_and_without_newlines(end, tmp_path):
    body = b"a " + struct.pack("<2f", 1, 2) + end + b"b " + struct.pack("<2f", 3, 4) + end
    (tmp_path / "v").write_bytes(b"2 2\n" + body)
    words, matrix = read_vectors(tmp_path / "v")
    assert words == ["a", "b"] and matrix.tolist() == [[1, 2], [3, 4]]
    for header in (b"3 2\n", b"1 2\n", b"2 3\n", b"2 1\n"):
        (tmp_path / "v").write_bytes(header + body)
        with pytest.raises(UserError, match="line 1"):
            read_vectors(tmp_path / "v")
