import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest

from pretrain_jax.data.items import Reading
from pretrain_jax.errors import UserError
from pretrain_jax.tasks.classify import number
from pretrain_jax.tasks.registry import TASKS, read_items

ROWS = [('He said "no", twice', "0"), ("a fine film", "1"), ("text", "1")]
CSV = 'sentence,label\n"He said ""no"", twice",0\na fine film,1\ntext,1\n'
TSV = "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS)
RECORDS = [{"id": n, "text": text, "label": int(label)} for n, (text, label) in enumerate(ROWS)]


@pytest.fixture
def read(tmp_path):
    def read(name, text, task="classify", /, **options):
        if text is not None:
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return list(read_items(TASKS[task], tmp_path / name, Reading(**options)))

    return read


FILES = {
    "plain.tsv": TSV,
    "plain.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": 'sentence;label\n"He said ""no"", twice";0\na fine film;1\ntext;1\n',
    "spreadsheet.txt": 'sentence\tlabel\n"He said ""no"", twice"\t0\na fine film\t1\ntext\t1\n',
    "empty rows.csv": "\n" + CSV.replace("\n", "\n,\n\n"),
    "title.csv": "Reviews of 2026,\n\n" + CSV,
    "title.tsv": "Reviews\n" + TSV,
    "upper.tsv": TSV.replace("sentence\tlabel", " SENTENCE \tLabel"),
    "unusual.tsv": TSV.replace("sentence\tlabel", "Remark\tVerdict"),
    "no header.tsv": TSV.partition("\n")[2],
    "floats.tsv": TSV.replace("\t1", "\t1.0"),
    "trailing.csv": CSV.replace("\n", ",,\n"),
    "packed.tsv.gz": gzip.compress(TSV.encode()),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS, indent=1),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_to_save_a_table_gives_the_same_examples(read, name):
    assert [(item.text, item.label) for item in read(name, FILES[name])] == ROWS


def test_parquet_labels_get_their_names(read, tmp_path):
    features = {"text": {"dtype": "string"}, "label": {"names": ["bad", "good"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.Table.from_pylist(RECORDS).replace_schema_metadata(metadata)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert [item.label for item in read("a.parquet", None)] == ["bad", "good", "good"]


def test_an_unmatched_quote_in_a_tsv_is_text(read):
    items = read("a.tsv", 'text\tlabel\n"Never closed\t0\n"Quoted"\t1\n')
    assert [item.text for item in items] == ['"Never closed', '"Quoted"']


@pytest.mark.parametrize(
    ("text", "options", "wanted"),
    [
        ("gj04\t1\t\tIt is so.\ngj04\t0\t*\tSo it it.\n", {}, ("It is so.", None, "1")),
        ("Quality\t#1 ID\t#1 String\t#2 String\n1\t7\ta\tb\n", {}, ("a", "b", "1")),
        ("index\tquestion\tsentence\tlabel\n0\ta\tb\tyes\n", {}, ("a", "b", "yes")),
        ("sentence1\tsentence2\tlabel1\tgold_label\na\tb\tx\ty\n", {}, ("a", "b", "y")),
        (
            "A man sings.\tA man talks.\t2.5\nA b.\tC d.\t1\n",
            {},
            ("A man sings.", "A man talks.", "2.5"),
        ),
        ("x\ty\tz\na\tb\tc\n", {"text": "Z", "text_pair": "1", "label": "y"}, ("c", "a", "b")),
    ],
    ids=["CoLA", "MRPC", "QNLI", "MNLI", "STS-B", "named"],
)
def test_columns_are_recognised_and_the_choice_is_printed(read, text, options, wanted):
    said = []
    item = read("a.tsv", text, report=said.append, **options)[0]
    assert (item.text, item.pair, item.label) == wanted and "label is column" in said[0]


@pytest.mark.parametrize(
    ("name", "text", "task", "message"),
    [
        ("a.tsv", TSV + "no tab\n", "classify", r"a\.tsv, line 5 has 1 column"),
        ("a.tsv", TSV + "two\ttabs\t1\n", "classify", "line 5 has 3 column"),
        ("a.csv", CSV + "blank,\n", "classify", r"a\.csv, line 5 has no label"),
        ("a.csv", CSV + '"open,1\nnext,0\n', "classify", "line 5 has a stray quote"),
        (
            "a.csv",
            "text,sentiment,category\na b,x,y\n",
            "classify",
            "--label, from: sentiment, category",
        ),
        ("a.csv", "text,review,label\na b,c d,y\n", "classify", "--text.*from: text, review"),
        ("a.csv", "text,label\n", "classify", "no examples"),
        ("a.jsonl", '{"text": "a", "label": [1]}', "classify", "line 1.*not one label"),
        ("a.csv", "question,choice1,choice2,label\nq,a,b,7\n", "choose", "line 2.*none of its"),
        ("a.txt", "a O\nb O\nc\n", "tag", r"a\.txt, line 3 has 1 column"),
        ("a.jsonl", '{"tokens": ["a"], "tags": []}', "tag", "1 words and 0 tags"),
        ("a.conllu", "1\ta\t_\t_\t_\t_\t2\tx\t_\t_\n", "parse", "line 1 has no valid head"),
        ("a.conllu", "1\ta\t_\t_\t_\t_\t1\tx\t_\t_\n", "parse", "cycle"),
        ("a.json", '{"data": [{"title": "x"}]}', "qa", "not laid out as SQuAD"),
    ],
    ids=range(14),
)
def test_bad_rows_name_their_file_and_line(read, name, text, task, message):
    with pytest.raises(UserError, match=message):
        read(name, text, task)


def test_rows_without_a_text_are_counted(read):
    said = []
    read("a.csv", CSV + ",1\n", report=said.append)
    assert "1 row(s) lack a text" in said[1] and "line 5" in said[1]
    with pytest.raises(UserError, match="needs both a text and a label"):
        read("a.csv", "label\n0\n1\n")


def test_decimal_commas(read):
    items = read("a.csv", "text;score\na;4,75\nb;0,125\nc;-2\nd;1,234\n", "regress")
    assert list(map(number, items[:3])) == [4.75, 0.125, -2]
    with pytest.raises(UserError, match="line 5"):
        number(items[3])


@pytest.mark.parametrize("labels", [("0", "1"), ("1", "2"), ("A", "b"), ("red", "fish")])
def test_choices_by_number_letter_or_text(read, labels):
    text = "question,choice1,choice2,label\nq,red,blue,{}\nr,cat,fish,{}\n".format(*labels)
    assert [item.label for item in read("a.csv", text, "choose")] == [[1, 0], [0, 1]]


CONLLU = (
    "# text = I'm #\n1-2\tI'm" + "\t_" * 8 + "\n"
    "1\tI\t_\tPRON\tPRP\t_\t2\tnsubj\t_\t_\n2\t'm\t_\tVERB\tVBP\t_\t0\troot\t_\t_\n"
    "2.1\tx" + "\t_" * 8 + "\n3\t#\t_\tSYM\tNN\t_\t2\tobj\t_\t_\n\n"
)


def test_conllu(read):
    (item,) = read("a.conllu", CONLLU, "tag")
    assert (item.words, item.label) == (["I", "'m", "#"], ["PRON", "VERB", "SYM"])
    assert read("a.conllu", None, "tag", label="XPOS")[0].label == ["PRP", "VBP", "NN"]
    assert read("a.conllu", None, "parse")[0].label == [(2, "nsubj"), (0, "root"), (2, "obj")]


@pytest.mark.parametrize("gap", [" ", "\t"])
def test_conll_columns(read, gap):
    text = "\ufeff-DOCSTART- X O\r\n\r\n# X O\r\n\u200b X B-A\r\n \r\n\r\n1 X O".replace(" ", gap)
    items = read("a.txt", text, "tag")
    assert [(i.words, i.label) for i in items] == [(["#", "\u200b"], ["O", "B-A"]), (["1"], ["O"])]


def test_segmented_text_and_semantic_roles(read):
    (item,) = read("a.txt", "我  喜欢 计算机\n", "tag", label="words")
    assert "".join(item.words) == "我喜欢计算机" and "".join(item.label) == "SBEBME"
    blank = "\t_" * 8
    text = (
        f"1\tI{blank}\t_\tARG0\tARG0\n2\ttry{blank}\ttry.01\tV\t_\n3\trun{blank}\trun.02\tARG1\tV\n"
    )
    items = read("a.conllu", text, "tag", label="roles")
    assert [(i.predicate, i.label) for i in items] == [
        (1, ["ARG0", "O", "ARG1"]),
        (2, ["ARG0", "O", "O"]),
    ]


def test_answers_at_wrong_offsets_are_found_or_counted(read):
    def entry(text, start):
        return {"question": "q", "answers": [{"text": text, "answer_start": start}]}

    qas = [entry("cat", 13), entry("cat", 11), entry("dog", -1), {"question": "q", "answers": []}]
    squad, said = {"data": [{"paragraphs": [{"context": "a cat, and a cat", "qas": qas}]}]}, []
    items = read("a.json", json.dumps(squad), "qa", report=said.append)
    assert [item.label.span for item in items] == [(13, 16), (13, 16), None, None]
    assert "1 answer(s) were not at their offset" in said[0] and "1 are not in" in said[0]
    cmrc = [{"context_text": "生于1963年。", "qas": [{"query_text": "何时", "answers": [1963]}]}]
    assert read("b.json", json.dumps(cmrc), "qa")[0].label == (["1963"], (2, 6))
    flat = {"question": "q", "context": "a cat", "answers": {"text": ["cat"], "answer_start": [2]}}
    assert read("c.jsonl", json.dumps(flat), "qa")[0].label == (["cat"], (2, 5))


@pytest.mark.parametrize(
    ("text", "options", "wanted"),
    [
        (
            "A man plays\tA man sings\nA cat sits\tA cat eats\n",
            {"labelled": False},
            ("A man plays", "A man sings", None),
        ),
        (
            "Is it good?\tquestion\nA fine film.\tpos\nIs it bad?\tquestion\n",
            {},
            ("Is it good?", None, "question"),
        ),
        ("评论的内容,极性(0/1)\n这家酒店很好,1\n这家酒店很差,0\n", {}, ("这家酒店很好", None, "1")),
        ("酒店评论\n文本,标签\n很好,好评\n", {}, ("很好", None, "好评")),
        ("Reviews, March\ntext,label\na b,1\n", {}, ("a b", None, "1")),
        ("question,answer,label\na b,c d,1\n", {"label": "label"}, ("a b", "c d", "1")),
        ("question,answer\na b,c d\n", {"labelled": False}, ("a b", "c d", None)),
        ('text\tlabel\n"good\nfilm"\tpos\nbad\tneg\n', {}, ("good\nfilm", None, "pos")),
        ("good film\nquality\nbad film\n", {"labelled": False}, ("good film", None, None)),
    ],
    ids=range(9),
)
def test_a_first_row_is_a_header_only_if_it_is_one(read, text, options, wanted):
    item = read("a.csv", text, **options)[0]
    assert (item.text, item.pair, item.label) == wanted


def test_a_second_column_of_prose_is_never_left_unread_in_silence(read):
    with pytest.raises(UserError, match="text, hypothesis"):
        read("a.csv", "text,hypothesis,label\na b,c d,1\ne f,g h,0\n")


@pytest.mark.parametrize(
    "text",
    [
        "token\ttag\nJohn\tB-PER\nran\tO\n",
        "tokens\ttags\nJohn ran\tB-PER O\n",
        "tokens\ttags\n['John', 'ran']\t['B-PER', 'O']\n",
    ],
)
def test_tags_in_a_sheet(read, text):
    assert [(i.words, i.label) for i in read("a.tsv", text, "tag")] == [
        (["John", "ran"], ["B-PER", "O"])
    ]


def test_raw_chinese_with_a_blank_line_is_not_columns(read):
    items = read("a.txt", "张三在北京。\n李四在上海。\n\n王五在广州。\n", "tag", labelled=False)
    assert [item.text for item in items] == ["张三在北京。", "李四在上海。", "王五在广州。"]


def test_questions_in_a_sheet(read):
    text = "question,context,answer,answer_start\nq,Bob saw Bob.,Bob,8\nq,Bob.,[],\n"
    assert [item.label for item in read("a.csv", text, "qa")] == [(["Bob"], (8, 11)), ([], None)]
