"""The arc-standard transition system. Words count from 1, and 0 is the root.

Action 0 shifts. For relation r, action 1 + 2r makes the stack's top the head of the word under it,
and action 2 + 2r makes it that word's dependent.
"""

from collections.abc import Callable, Sequence

import numpy as np

Arcs = list[tuple[int, int]]  # each word's head and relation


class Parser:
    def __init__(self, words: int) -> None:
        self.words, self.stack, self.next = words, [0], 1
        self.arcs: Arcs = [(0, 0)] * words

    def state(self) -> list[int]:
        """The stack's top three and the buffer's first, with -1 for none."""
        return [*[*self.stack[:-4:-1], -1, -1][:3], self.next if self.next <= self.words else -1]

    def allowed(self, actions: int) -> np.ndarray:
        can_shift, depth = self.next <= self.words, len(self.stack)
        allowed = np.full(actions, depth > 2)
        allowed[0] = can_shift
        allowed[2::2] |= depth == 2 and not can_shift  # the root takes one word, and takes it last
        return allowed

    def take(self, action: int) -> None:
        if action == 0:
            self.stack.append(self.next)
            self.next += 1
        else:
            relation, is_right = divmod(action - 1, 2)
            dependent = self.stack.pop(-1 if is_right else -2)
            self.arcs[dependent - 1] = self.stack[-1], relation


def parse(words: int, score: Callable[[np.ndarray], np.ndarray]) -> Arcs:
    """Always takes the best action that is allowed."""
    parser = Parser(words)
    for _ in range(2 * words):
        scores = score(np.array(parser.state()))
        parser.take(int(np.where(parser.allowed(len(scores)), scores, -np.inf).argmax()))
    return parser.arcs


def oracle(arcs: Arcs) -> tuple[list[list[int]], list[int]]:
    """The states and actions that build a tree, or the nearest without crossing arcs."""
    heads = _projective([0, *(head for head, _ in arcs)])
    parser, states, actions = Parser(len(arcs)), [], []
    for _ in range(2 * len(arcs)):
        states.append(parser.state())
        top, under = states[-1][:2]
        if under > 0 and heads[under] == top:
            actions.append(1 + 2 * arcs[under - 1][1])
        elif top > 0 and heads[top] == under and top not in heads[parser.next :]:
            actions.append(2 + 2 * arcs[top - 1][1])
        else:
            actions.append(0)
        parser.take(actions[-1])
    return states, actions


def _projective(tree: Sequence[int]) -> list[int]:
    """Lifts each arc that passes over a stranger to the head's own head."""
    heads = list(tree)

    def is_under(word: int, head: int) -> bool:
        while word not in (0, head):
            word = heads[word]
        return word == head

    def crosses(word: int) -> bool:
        low, high = sorted((word, heads[word]))
        return not all(is_under(between, heads[word]) for between in range(low + 1, high))

    while crossing := [word for word in range(1, len(heads)) if crosses(word)]:
        word = min(crossing, key=lambda word: abs(word - heads[word]))
        heads[word] = heads[heads[word]]
    return heads
