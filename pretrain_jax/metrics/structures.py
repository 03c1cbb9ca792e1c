"""F-scores over parts of structures: tagged spans, graph arcs and phrase brackets."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from pretrain_jax.errors import require

SPAN_TAG = re.compile(r"([BIMESLU])(?:[-_](.*))?")
Span = tuple[str, int, int]  # its type, start and stop


def f_score(
    gold: Iterable[Iterable[Hashable]], found: Iterable[Iterable[Hashable]]
) -> dict[str, float]:
    """Micro-averaged, over each sentence's parts. For a semantic graph, those are its arcs."""
    right = wanted = given = 0
    for a, b in zip(map(Counter, gold), map(Counter, found), strict=True):
        right, wanted, given = right + (a & b).total(), wanted + a.total(), given + b.total()
    return {
        "precision": right / max(given, 1),
        "recall": right / max(wanted, 1),
        "f1": 2 * right / max(wanted + given, 1),
    }


def spans(tags: Sequence[str], strict: bool = False, marks_ends: bool = False) -> list[Span]:
    """Reads BIO, BIOES, BILOU and BMES.

    Leniently, as conlleval does, any tag may open a span. Strictly, a span opens with B or S, and
    in a scheme that `marks_ends`, closes with E or S. Any other tag but O is a span of one word.
    """
    parts = [
        (m[1], m[2] or "") if (m := SPAN_TAG.fullmatch(tag)) else ("O" if tag == "O" else "S", tag)
        for tag in tags
    ]
    found, start = [], 0
    for stop, (mark, kind) in enumerate(parts, 1):
        next_mark, next_kind = parts[stop] if stop < len(parts) else ("O", "")
        if mark in "BIM" and next_mark in "IMEL" and next_kind == kind:
            continue
        is_well_formed = parts[start][0] in "BSU" and (mark in "ESLU" or not marks_ends)
        if mark != "O" and (is_well_formed or not strict):
            found.append((kind, start, stop))
        start = stop
    return found


def brackets(tree: str) -> list[Span]:
    """The phrases of a tree such as `(S (NP (PRP I)) (VP (VBD ran)))`, without parts of speech."""
    found: list[Span] = []
    open_nodes: list[tuple[str, int]] = []
    words = 0
    for leaf, opens, label in re.findall(r"(\([^\s()]+\s+[^\s()]+\s*\))|(\()([^\s()]*)|\)", tree):
        if leaf:
            words += 1
        elif opens:
            open_nodes.append((label, words))
        else:
            require(open_nodes, f"Unbalanced brackets in {tree!r:.60}.")
            label, start = open_nodes.pop()
            found += [(label, start, words)] if label not in ("", "ROOT", "TOP") else []
    require(not open_nodes, f"Unbalanced brackets in {tree!r:.60}.")
    return found
