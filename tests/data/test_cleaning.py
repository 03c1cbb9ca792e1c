import bz2
import gzip
import json
from xml.sax.saxutils import escape

import pytest

from pretrain_jax.cli.main import main
from pretrain_jax.data.clean import clean
from pretrain_jax.data.segment import cutter, score
from pretrain_jax.data.sources import Source
from pretrain_jax.data.wikipedia import Article
from pretrain_jax.errors import UserError
from pretrain_jax.text.cleaning import clean_text


@pytest.mark.parametrize(
    ("dirty", "wanted"),
    [
        ("哲學（）是研究（，，）「」普遍的《》問題", "哲学是研究普遍的问题"),
        ("盛行-{zh-tw:腳踏車; zh-cn:自行车}-和体-{系}-。-{H|zh-hans:心}-", "盛行自行车和体系。"),
        ("東京の鉄道と圖書館はとても便利です", None),
        (
            'Alaska () (; ; ) is big (""). Rand (; born 1905, ) wrote',
            "Alaska is big. Rand (born 1905) wrote",
        ),
        (
            'a<br />b <span class="x">c</span><ref name=n>d</ref><!-- e -->&amp;lt;&lt;br&gt;',
            "a b c&lt;",
        ),
        ("a\x07b\u200bc\xa0d\te\n \n__NOTOC__f", "abc d e\nf"),
        ("f() takes List<T> if a <b and c> d (!), <unk> R&D &copy=1 می\u200cروم", None),
    ],
)
def test_cleaning(dirty, wanted):
    assert clean_text(dirty) == (wanted or dirty)


def test_other_conversions():
    assert [clean_text("軟體", how) for how in ("t2s", "tw2sp", "none")] == ["软体", "软件", "軟體"]


def test_wikitext_becomes_prose():
    wikitext = """{{Infobox|a={{b}}}}'''Rome''' ({{lang-it|Roma}}) is a [[capital city|capital]]\
<ref>x</ref> of {{convert|5|to|7|km|mi}} on the [[Tiber]].[[File:a.jpg|thumb|A [[b]]]]
== History ==
{| class="t"
| cell
|}
* See [http://example.org this]&nbsp;<math>x^2</math>page.
[[Category:Cities]][[de:Rom]]"""
    wanted = "Rome\nRome (Roma) is a capital of 5 to 7 km on the Tiber.\nHistory\nSee this page."
    assert clean_text(Article("Rome", wikitext).text()) == wanted


def test_a_dump_and_extracted_text_give_distinct_documents(tmp_path):
    def page(title, text, space=0, more=""):
        revisions = (f"<revision><text>{escape(t)}</text></revision>" for t in ("old", text))
        return f"<page><title>{title}</title><ns>{space}</ns>{more}{''.join(revisions)}</page>"

    pages = [
        page("數學", "'''數學'''是[[科學]]。[[Datei:a.png|b]]"),
        page("Maths", "#REDIRECT [[數學]]", more='<redirect title="數學"/>'),
        page("Talk:Maths", "Hello", space=1),
        page("Stub", "{{stub}}"),
    ]
    head = '<mediawiki xmlns="x"><siteinfo><namespace key="6">Datei</namespace></siteinfo>'
    xml = f"{head}{''.join(pages)}</mediawiki>".encode()
    dump, extracted, to = tmp_path / "a.xml-p1.bz2", tmp_path / "wiki_00", tmp_path / "out.jsonl.gz"
    dump.write_bytes(bz2.compress(xml))
    documents = '<doc id="1">\n数学\n\n数学（）是科学。\n</doc>\n<doc id="2">\nB\n\nb\n</doc>\n'
    extracted.write_text(documents, "utf-8")
    assert clean([dump, extracted], to) == {"documents": 2, "duplicates": 1, "empty": 1}
    texts = [json.loads(line)["text"] for line in gzip.decompress(to.read_bytes()).splitlines()]
    assert texts == ["数学\n数学是科学。", "B\nb"]
    assert main(["corpus", "clean", "--data", str(to), "--to", str(tmp_path / "out.txt")]) == 0
    assert list(Source.find(tmp_path / "out.txt").documents()) == texts

    with pytest.raises(UserError, match="already exists"):
        clean(dump, to)
    with pytest.raises(UserError, match="Run `corpus clean`"):
        list(Source.find(dump).documents())
    dump.write_bytes(bz2.compress(xml[:-30]))
    with pytest.raises(UserError, match="cut short"):
        clean(dump, tmp_path / "half.txt")
    assert not list(tmp_path.glob("*half*"))


LEXICON = {"研究", "研究生", "生命", "起源"}


def test_the_two_directions_of_maximum_matching():
    assert cutter("forward", LEXICON)("研究生命的 起源") == ["研究生", "命", "的", "起源"]
    assert cutter("backward", LEXICON)("研究生命的起源") == ["研究", "生命", "的", "起源"]
    assert cutter("forward", LEXICON, join_latin=True)("研究GPT2 x") == ["研究", "GPT2", "x"]


def test_segmentation_is_scored_by_spans(tmp_path):
    (gold := tmp_path / "gold").write_bytes(
        "研究  生命  的  起源\r\n\r\n的 的\u3000的的\r\n".encode()
    )
    found = score(cutter("forward", LEXICON), gold, lexicon=LEXICON)
    wanted = {"precision": 4 / 8, "recall": 4 / 7, "f1": 8 / 15, "oov_rate": 4 / 7}
    assert found == pytest.approx({"examples": 2, "words": 7, "oov_recall": 3 / 4} | wanted)


def test_segment_keeps_the_lines_of_a_file(tmp_path, capsys):
    (tmp_path / "words").write_text("研究 12 v\n生命,3\n", "utf-8")
    (tmp_path / "text").write_text("研究生命\n\n\n生命\n", "utf-8")
    command = ["corpus", "segment", "--data", str(tmp_path / "text")]
    assert main([*command, "--lexicon", str(tmp_path / "words")]) == 0
    assert capsys.readouterr().out == "研究 生命\n\n\n生命\n"
    assert main([*command, "--method", "backward"]) == 2
    assert "need a --lexicon" in capsys.readouterr().err
