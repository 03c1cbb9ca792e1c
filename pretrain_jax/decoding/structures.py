"""The best tag sequence and the best tree, on the host."""

import numpy as np
from jaxtyping import Float


def viterbi(
    transitions: Float[np.ndarray, "tags+1 tags+1"], emissions: Float[np.ndarray, "n tags"]
) -> list[int]:
    best, came_from = transitions[-1, :-1] + emissions[0], []
    for emission in emissions[1:]:
        longer = best[:, None] + transitions[:-1, :-1]
        came_from.append(longer.argmax(0))
        best = longer.max(0) + emission
    tags = [int((best + transitions[:-1, -1]).argmax())]
    for pointers in reversed(came_from):
        tags.append(int(pointers[tags[-1]]))
    return tags[::-1]


def best_tree(scores: Float[np.ndarray, "n n+1"]) -> list[int]:
    """Each word's head, 0 being the root, in the best tree with one word under the root.

    This is Chu, Liu and Edmonds's algorithm: merge a cycle of best arcs into one node, and repeat.
    """
    graph = np.vstack([np.full(len(scores) + 1, -np.inf), scores]).astype(float)
    graph[:, 0] -= 1 + np.ptp(scores) * len(scores)  # so that a second root never pays
    np.fill_diagonal(graph, -np.inf)
    merges = []
    while cycle := _cycle(heads := graph.argmax(1)):
        ring = np.array(cycle)
        rest = np.setdiff1d(range(len(graph)), ring)
        leaving = graph[np.ix_(rest, ring)]
        entering = graph[np.ix_(ring, rest)] - graph[ring, heads[ring]][:, None]
        merges.append((heads, ring, rest, leaving.argmax(1), entering.argmax(0)))
        graph = np.block(
            [[graph[np.ix_(rest, rest)], leaving.max(1)[:, None]], [entering.max(0), -np.inf]]
        )
    for inner, members, rest, exits, entries in reversed(merges):
        inner[rest] = np.where(heads[:-1] == len(rest), members[exits], np.r_[rest, 0][heads[:-1]])
        inner[members[entries[heads[-1]]]] = rest[heads[-1]]
        heads = inner
    return heads[1:].tolist()


def _cycle(heads: np.ndarray) -> list[int]:
    rooted = {0}
    for node in range(len(heads)):
        path: list[int] = []
        while node not in rooted:
            if node in path:
                return path[path.index(node) :]
            path.append(node)
            node = int(heads[node])
        rooted.update(path)
    return []
