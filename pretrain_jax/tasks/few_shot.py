"""Few-shot use of a decoder, as with GPT-3: some solved examples, and then the one to solve."""

import dataclasses
import functools
import itertools
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

from pretrain_jax.data.items import Item
from pretrain_jax.errors import require
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.models import Model, Params
from pretrain_jax.tasks.embed import layer_states
from pretrain_jax.tasks.generate import generate
from pretrain_jax.tasks.packing import Example, chunks, map_packed
from pretrain_jax.tasks.task import Answer

_FIELD = re.compile(r"\{(text|pair|label)\}")
_TOKENS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True)
class Prompter:
    """`template` holds {text}, perhaps {pair}, and last {label}. `names` rewords the labels."""

    template: str
    shots: Sequence[Item]
    names: Mapping[str, str]

    def __post_init__(self) -> None:
        fields = _FIELD.findall(self.template)
        require(
            "text" in fields and fields.count("label") == 1 and fields[-1] == "label",
            "A template holds {text} and ends in {label}, as in 'Text: {text}\\nMood: {label}'.",
        )

    def word(self, label: str) -> str:
        return self.names.get(label.casefold(), label)

    def _fill(self, template: str, item: Item, label: str = "") -> str:
        has_pair = item.pair is not None
        require(
            has_pair == ("{pair}" in template),
            f"{item.where} {'has' if has_pair else 'lacks'} a second text, unlike the template.",
        )
        values = {"text": item.text, "pair": item.pair or "", "label": label}
        return _FIELD.sub(lambda field: values[field[1]], template)

    def prompt(self, item: Item) -> tuple[str, str]:
        """The text before the answer, and the space between them, which is the answer's token's."""
        solved = (self._fill(self.template, shot, self.word(shot.label)) for shot in self.shots)
        text = "\n\n".join([*solved, self._fill(self.template.partition("{label}")[0], item)])
        return text.rstrip(" "), " " * text.endswith(" ")


def draw_shots(items: Sequence[Item], count: int, seed: int, balanced: bool) -> list[Item]:
    """At random. Where `balanced`, the labels take turns, since a decoder favours common ones."""
    require(0 <= count <= len(items), f"There are {len(items)} examples for {count} shots.")
    rng = random.Random(seed)
    order, seen = rng.sample(range(len(items)), len(items)), {}  # type: ignore[var-annotated]
    turns = {n: next(seen.setdefault(items[n].label, itertools.count())) * balanced for n in order}
    return [items[n] for n in rng.sample(sorted(order, key=turns.__getitem__)[:count], count)]


@functools.partial(jax.jit, static_argnums=0)
def _losses(model: Model, params: Params, states: Array, targets: Array) -> Float[Array, " n"]:
    return model.bind(params).token_losses(states[None], targets[None], exact=True)[0]


def by_likelihood(
    loaded: Loaded, prompter: Prompter, items: Iterable[Item], labels: Sequence[str]
) -> Iterator[Answer]:
    """Among an item's own choices by likelihood a token, as GPT-3 does; or among `labels`."""
    model, params, tokenizer = loaded
    limit, run = model.config.max_length, functools.partial(layer_states, model, -1, params)
    for group in chunks(items, 256):
        contexts: dict[tuple[int, ...], list[tuple[int, int, list[int]]]] = {}
        for row, item in enumerate(group):
            prompt, space = prompter.prompt(item)
            options = [space + option for option in item.choices or map(prompter.word, labels)]
            before, *answers = tokenizer.literal.ids([prompt, *options])
            for column, ids in enumerate(answers):
                require(before and ids, f"{item.where} has an empty prompt or choice.")
                require(
                    len(before) + len(ids) <= limit + 1,
                    f"The prompt for {item.where} has {len(before) + len(ids)} tokens, and the "
                    f"model takes {limit}. Use fewer --shots.",
                )
                # Choices that differ only in their last token share one pass.
                contexts.setdefault((*before, *ids[:-1]), []).append((row, column, ids))
        examples = (Example(ids, extra=wanted) for ids, wanted in contexts.items())
        scored = (
            (row, column, state.copy(), id_)
            for example, states in map_packed(run, examples, model.packs)
            for row, column, ids in example.extra
            for state, id_ in zip(states[-len(ids) :], ids, strict=True)
        )
        found: list[dict[int, list[float]]] = [{} for _ in group]
        for part in chunks(scored, _TOKENS_AT_ONCE):
            _, _, states, targets = map(
                np.array, zip(*(part * _TOKENS_AT_ONCE)[:_TOKENS_AT_ONCE], strict=True)
            )
            for (row, column, *_), loss in zip(
                part, _losses(model, params, states, targets).tolist(), strict=False
            ):
                found[row].setdefault(column, []).append(-loss)
        for item, each in zip(group, found, strict=True):
            names, pool = item.choices or labels, np.mean if item.choices else np.sum
            p = softmax([pool(each[n]) for n in range(len(names))])
            yield {"label": names[p.argmax()], "scores": dict(zip(names, p.tolist(), strict=True))}


def by_generation(
    loaded: Loaded, prompter: Prompter, items: Iterable[Item], tokens: int
) -> Iterator[Answer]:
    """The answer is the first line that the model writes."""
    prompts = (prompter.prompt(item)[0] for item in items)
    for text in generate(loaded, prompts, max_new_tokens=tokens):
        yield {"output": text.strip().partition("\n")[0].strip()}
