"""`parse`: dependency trees, by a biaffine scorer or by arc-standard transitions."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from pretrain_jax.data import sentences
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.decoding import arc_standard
from pretrain_jax.decoding.structures import best_tree
from pretrain_jax.errors import choose
from pretrain_jax.layers import structured
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.losses import Term, cross_entropy
from pretrain_jax.tasks.task import Answer, Encoded, Targets
from pretrain_jax.tasks.words import WordTask
from pretrain_jax.training.step import Terms


class Parse(WordTask):
    metrics = ("las", "uas")

    @staticmethod
    def read(name: str, reading: Reading) -> Iterator[Item]:
        return sentences.read_trees(name, reading)

    @staticmethod
    def heads(items: Sequence[Item], config: ConfigDict) -> tuple[list[str], list[str]]:
        choose("parser", config.parser, dict.fromkeys(["biaffine", "transitions"]))
        return [config.parser], sorted({relation for item in items for _, relation in item.label})

    @property
    def is_biaffine(self) -> bool:
        return "biaffine" in self.model.heads

    def targets(self, item: Item, encoded: Encoded) -> Targets:
        # A relation that training lacked is no reason to refuse a treebank. LAS counts it wrong.
        arcs = [(head, self._label_numbers.get(relation, 0)) for head, relation in item.label]
        if self.is_biaffine:
            return {"arcs": np.array(arcs, np.int32)}
        states, actions = arc_standard.oracle(arcs)
        return {"states": np.array(states, np.int32), "actions": np.array(actions, np.int32)}

    def outputs(self, bound: Model, states: Array, keys: Array | None) -> Array:
        return (bound.biaffine if self.is_biaffine else bound.transitions)(bound.drop(states, keys))

    def loss(self, params: Params, picked: Array, present: Array, targets: Targets) -> Terms:
        def biaffine(features: Array, present: Array, targets: Targets) -> Terms:
            weights, (heads, relations) = params["params"]["biaffine"], targets["arcs"].T
            can_head = jnp.pad(present, (1, 0), constant_values=True)
            arcs = jnp.where(can_head, structured.arc_scores(weights, features), -1e9)
            labels = structured.relation_scores(weights, features, heads)
            return {
                "arc_loss": Term.of(cross_entropy(arcs, heads), present),
                "relation_loss": Term.of(cross_entropy(labels, relations), present),
            }

        def transitions(features: Array, present: Array, targets: Targets) -> Terms:
            weights, actions = params["params"]["transitions"], targets["actions"]
            table = structured.transition_table(weights, features)
            scores = structured.transition_scores(weights, table, targets["states"])
            is_step = jnp.arange(len(actions)) < 2 * present.sum()
            return {"action_loss": Term.of(cross_entropy(scores, actions), is_step)}

        each = jax.vmap(biaffine if self.is_biaffine else transitions)(picked, present, targets)
        return jax.tree.map(jnp.sum, each)

    def answer(self, heads: Params, item: Item, encoded: Encoded, picked: np.ndarray) -> Answer:
        if self.is_biaffine:
            tree = best_tree(structured.arc_scores(heads["biaffine"], picked))
            relations = structured.relation_scores(heads["biaffine"], picked, tree).argmax(1)
        else:
            table = structured.transition_table(heads["transitions"], picked)
            score = functools.partial(structured.transition_scores, heads["transitions"], table)
            tree, relations = map(list, zip(*arc_standard.parse(len(picked), score), strict=True))
        names = [self.model.labels[n] for n in relations]
        return {"words": list(encoded.extra), "heads": tree, "relations": names}

    def score(self, items: Sequence[Item], answers: Sequence[Answer]) -> dict[str, Any]:
        """As in the CoNLL 2018 task: punctuation counts, and a relation's subtype does not."""
        right = [
            (head == a, head == a and relation.split(":")[0] == b.split(":")[0])
            for item, answer in zip(items, answers, strict=True)
            for (head, relation), a, b in zip(
                item.label, answer["heads"], answer["relations"], strict=True
            )
        ]
        return dict(zip(("uas", "las"), np.mean(right, axis=0).tolist(), strict=True))
