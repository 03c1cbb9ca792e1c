import pytest

from pretrain_jax.data.treebanks import is_treebank, read_treebank
from pretrain_jax.errors import UserError


def rows(*words):
    """Each word is "id form head relation misc"."""
    return "".join("{}\t{}\t_\tX\t_\t_\t{}\t{}\t_\t{}\n".format(*w.split()) for w in words) + "\n"


NESTED = rows(
    "1-2 Ann's _ _ _",
    "1 Ann 3 nmod:poss Entity=(1-animal(2-person",
    "2 's 1 case Entity=2)|SpaceAfter=No",
    "3 cat 4 nsubj Entity=1)",
    "4 saw 0 root _",
    "5 her 4 obj Discourse=x(y)|Entity=(2-person)",
)


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.conllu"):
        (tmp_path / name).write_bytes(text.encode())
        return list(read_treebank(tmp_path / name))

    return read


@pytest.mark.parametrize(
    "text",
    [
        NESTED,
        NESTED.strip(),
        "\ufeff\n\t\t\n# text = x\n" + NESTED.replace("\n", "\t\r\n"),
        NESTED.replace("\t", "\t ").replace("\n", " \n"),
    ],
)
def test_a_tree_and_the_heads_of_its_mentions(read, text):
    (tree,) = read(text)
    assert tree.words == ["Ann", "'s", "cat", "saw", "her"] and tree.heads == [3, 1, 4, 0, 4]
    assert tree.relations == ["nmod:poss", "case", "nsubj", "root", "obj"]
    assert tree.entities == [{"2"}, set(), {"1"}, set(), {"2"}]


def test_mentions_in_parts_on_empty_nodes_and_across_sentences(read):
    first, second = read(
        rows(
            "1 a 0 root Entity=(e1[1/2]-x)",
            "1.1 zero _ _ Entity=(e2-x)",
            "2 b 1 x Entity=(e1[2/2]-x)(e3-x",
            "2.1 gap _ _ Entity=e3)",
            "3 c 4 x Entity=(e4-x",
            "4 d 1 x _",
        )
        + rows("1 e 0 root Entity=e4)")
    )
    assert first.entities == [{"e1"}, {"e3"}, set(), {"e4"}] and second.entities == [set()]


def test_a_header_says_which_field_is_the_entity(read):
    text = rows("1 a 2 x Entity=(person-7", "2 b 0 root Entity=(person-8)person-7)")
    (tree,) = read("# global.Entity = entity-GRP-identity\n" + text)
    assert tree.entities == [set(), {"7", "8"}]


def test_documents(read):
    trees = read(NESTED * 2 + "# newdoc id = b\n" + NESTED * 2)
    assert [tree.opens_document for tree in trees] == [True, False, True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# only this\n", "holds no sentences"),
        ("My treebank\n" + NESTED, "line 1 is not CoNLL-U"),
        (NESTED.replace("\t", " "), "line 1 is not CoNLL-U"),
        (NESTED.strip() + "\n" + NESTED, "line 8 has id 1 where 6 is due"),
        (rows("1 a 0 root _", "2 b _ x _"), "line 2 has no valid head"),
        (rows("1 a 0 root _", "2 b 3 x _", "3 c 4 x _", "4 d 2 x _"), "line 1.*cycle"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_a_long_chain_is_no_cycle(read):
    (tree,) = read(rows(*(f"{n + 1} w {n} x _" for n in range(33))))
    assert tree.heads == list(range(33))


def test_a_treebank_is_known_by_its_rows(read, tmp_path):
    read("# a\n" + NESTED, "trees.txt")
    (tmp_path / "text.txt").write_text("1\tA numbered line.\n2\tAnother.\n")
    assert is_treebank(tmp_path / "trees.txt") and not is_treebank(tmp_path / "text.txt")
