"""Takes out of a document what extraction left behind, and simplifies Chinese script."""

import functools
import html
import re
from collections.abc import Callable

from pretrain_jax.errors import choose
from pretrain_jax.text.words import HAN_RUN

# OpenCC's conversions to simplified script. The second also turns Taiwan's 軟體 into 软件.
CONVERSIONS = ("t2s", "tw2sp", "hk2s", "none")
_ENTITY = re.compile(r"&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});")
# Only known names count, so that List<T>, <unk> and "a <b and c> d" stay.
_INLINE = (
    "a abbr b big cite code del em font i ins kbd mark nowiki noinclude onlyinclude includeonly q "
    "ruby s samp small span strike strong sub sup tt u var"
)
_APART = (
    "blockquote body br caption center dd div dl dt h[1-6] hr html img li ol p poem pre section "
    "table tbody td th thead tr ul references"
)
UNSPOKEN = (  # what these hold is no prose
    "ref math chem ce gallery timeline imagemap score graph templatestyles source syntaxhighlight "
    "script style"
).split()
_ATTRIBUTES = r"""(?:\s++[\w-]++\s*+=\s*+(?:"[^"<\n]*+"|'[^'<\n]*+'|[^\s<>]++))*+\s*+/?>"""
_TAG = re.compile(
    rf"""<!--(?:(?!<!--).)*?-->
       | <({"|".join(UNSPOKEN)}){_ATTRIBUTES}(?<!/>)(?:(?!<\1).)*?</\1>
       | </?(?:({"|".join(_APART.split())})|{"|".join(_INLINE.split() + UNSPOKEN)}){_ATTRIBUTES}""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_SWITCH = re.compile(r"__(?:NO|FORCE)?(?:TOC|EDITSECTION|GALLERY|INDEX|DISAMBIG)__")
_VARIANTS = re.compile(r"-\{(?:([A-Z-])\|)?([^{}\n]*)\}-")  # -{zh-cn:自行车; zh-tw:腳踏車}-
_VARIANT = re.compile(r"\b(zh(?:-[a-z]+)?)\s*:([^;]*)")
_SPACE = re.compile("[\t\v\f\r\x85\xa0\u2028\u2029]")
# Joiners (U+200C, U+200D) stay, since Persian, Hindi and emoji are spelled with them.
_CONTROL = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_FILLER = r"""[ \u3000,;:，；：、"'“”–-]"""
_EMPTY = re.compile(
    rf"\((?<![A-Za-z0-9_]\(){_FILLER}*+\)|（{_FILLER}*+）|「 *」|『 *』|《 *》|〈 *〉|【 *】|“ *”"
)  # but not f()
_LOOSE = re.compile(r"(?<=[(（])[ ,;，；、]++|(?<![ ,;，；、])[ ,;，；、]++(?=[)）])")
_GAP = re.compile(r" *\0[ \0]*([,.;:](?!\w))?")
_KANA = re.compile("[\u3041-\u3096\u30a1-\u30fa]")


def clean_text(text: str, conversion: str = "t2s") -> str:
    """One paragraph a line, and no empty lines."""
    simplify = converter(conversion)
    text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
    text = _TAG.sub(lambda match: " " if match[2] else "", text) if "<" in text else text
    text = _VARIANTS.sub(_one_variant, _SWITCH.sub("", text))
    text = _CONTROL.sub("", _SPACE.sub(" ", text))
    lines = (_without_empty_brackets(re.sub("  +", " ", line)).strip() for line in text.split("\n"))
    return "\n".join(simplify(line) if _is_chinese(line) else line for line in lines if line)


@functools.cache
def converter(conversion: str) -> Callable[[str], str]:
    import opencc

    choose("conversion", conversion, dict.fromkeys(CONVERSIONS))
    return str if conversion == "none" else opencc.OpenCC(conversion).convert


def _is_chinese(line: str) -> bool:
    """Japanese has the same characters, which must stay as they are."""
    if line.isascii():
        return False
    return sum(map(len, HAN_RUN.findall(line))) > 4 * len(_KANA.findall(line))


def _one_variant(match: re.Match[str]) -> str:
    if match[1] in ("H", "T", "-"):  # a rule for the page, which shows nothing
        return ""
    variants = dict(_VARIANT.findall(match[2]))
    usual = (
        variants[name] for name in ("zh-cn", "zh-hans", "zh-sg", *variants) if name in variants
    )
    return next(usual, match[2]).strip()


def _without_empty_brackets(line: str) -> str:
    def closed(gap: re.Match[str]) -> str:
        return gap[1] or (" " if " " in gap[0] else "")

    for _ in range(3):  # （「」） takes two rounds
        line, count = _EMPTY.subn("\0", line)
        if not count:
            break
        line = _GAP.sub(closed, line)
    return _LOOSE.sub("", line) if "(" in line or "（" in line else line
