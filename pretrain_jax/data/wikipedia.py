"""The articles of a MediaWiki XML dump, and the prose in their wikitext."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import mwparserfromhell
from mwparserfromhell import nodes

from pretrain_jax.data.readers import open_bytes
from pretrain_jax.errors import UserError, require
from pretrain_jax.text.cleaning import UNSPOKEN

# Links to these show a picture, or nothing. A dump adds the names that its own language has.
_UNSHOWN = frozenset("file image media category 文件 档案 檔案 图像 圖像 分类 分類".split())
_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z]+)*|simple")
# Templates are left out, but for a few whose argument is part of the sentence.
_SPOKEN = re.compile(r"(lang(-[\w-]+)?|transl|nowrap|nobr|small)")
_AMOUNT = re.compile(r"[-−+\d.,/]+|to|and|or|by|x|–")


class Article(NamedTuple):
    title: str
    wikitext: str
    unshown: frozenset[str] = _UNSHOWN

    def text(self) -> str:
        """The title and the prose, or nothing for a page without any."""
        body = self._prose(mwparserfromhell.parse(self.wikitext, skip_style_tags=True))
        body = re.sub("''+", "", body)
        # The parser takes the rows of a table that is never closed for text.
        body = re.sub(r"(?m)^[ \t]*(\{\||[|!]).*", "", body)
        return f"{self.title}\n{body}" if body.strip() else ""

    def _prose(self, code: Any) -> str:
        return "" if code is None else "".join(map(self._spoken, code.nodes))

    def _spoken(self, node: Any) -> str:
        match node:
            case nodes.Text() | nodes.HTMLEntity():
                return str(node)
            case nodes.Heading():
                return self._prose(node.title)
            case nodes.ExternalLink():
                return self._prose(node.title if node.brackets else node.url)
            case nodes.Wikilink():
                prefix, colon, _ = str(node.title).strip().partition(":")
                is_language = node.text is None and _LANGUAGE.fullmatch(prefix)
                if colon and (prefix.strip().lower() in self.unshown or is_language):
                    return ""
                return self._prose(node.text) or self._prose(node.title).removeprefix(":")
            case nodes.Tag():
                name = str(node.tag).lower()
                is_unspoken = name == "table" or name in UNSPOKEN
                return " " if name == "br" else "" if is_unspoken else self._prose(node.contents)
            case nodes.Template():
                return self._template(node)
        return ""

    def _template(self, node: Any) -> str:
        name = str(node.name).strip().lower()
        if name not in ("convert", "cvt") and not _SPOKEN.fullmatch(name):
            return ""
        values = [self._prose(part.value).strip() for part in node.params if not part.showkey]
        if _SPOKEN.fullmatch(name):
            return "".join(values[-1:])
        values = [value.removesuffix("(-)") for value in values]
        unit = next((n for n, value in enumerate(values) if not _AMOUNT.fullmatch(value)), 0)
        return " ".join(values[: unit + 1])


def read_articles(path: Path) -> Iterator[Article]:
    """The last revision of each page in the main namespace that is no redirect."""
    unshown, count = _UNSHOWN, 0
    with open_bytes(path) as file:
        events = ElementTree.iterparse(file, ("start", "end"))
        try:
            _, root = next(events)
            for event, element in events:
                name = element.tag.rpartition("}")[2] if event == "end" else ""
                if name == "namespace" and element.get("key") in ("-2", "6", "14"):
                    unshown |= {(element.text or "").lower()}
                elif name == "page":
                    texts = element.findall("{*}revision/{*}text")
                    is_main = element.findtext("{*}ns", "0") == "0"
                    if texts and is_main and element.find("{*}redirect") is None:
                        count += 1
                        yield Article(
                            element.findtext("{*}title", ""), texts[-1].text or "", unshown
                        )
                    root.clear()
        except ElementTree.ParseError as error:
            raise UserError(f"{path} is damaged or cut short: {error}.") from None
    require(count, f"The dump {path} holds no articles.")
