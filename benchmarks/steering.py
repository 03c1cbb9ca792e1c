"""Whether PPLM brings a decoder onto a topic, counted with related words that it was not given.

    python benchmarks/steering.py [--step-size S] [--topic space|food]

The perplexity is the unsteered model's, over each sample with its prompt. No pair of tokens
may repeat, since a text that loops would have a low one.
"""

import argparse
import re

from pretrain_jax import generate, load, perplexity, runtime, steer
from pretrain_jax.decoding.steering import Steering

PROMPTS = [
    "The issue focused on",
    "Yesterday we",
    "It has been shown that",
    "In summary,",
    "The man",
]
# The words to steer towards, and others of the topic. Both lists are model-written.
TOPICS = {
    "space": (
        "planet galaxy space universe orbit spacecraft moon comet star astronaut telescope",
        "nasa mars earth solar sun rocket satellite jupiter saturn lunar cosmic "
        "alien aliens astronomer astronomers astronomy launch probe nebula hubble shuttle",
    ),
    "food": (
        "food meal kitchen dinner recipe restaurant cook bread cheese soup chef lunch",
        "eat ate eating delicious taste chicken pizza meat rice sauce salad butter breakfast dish "
        "menu hungry vegetables oven fruit cake sandwich ingredients flavor beef pasta",
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--topic", choices=TOPICS, default="space")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--step-size", type=float, nargs="+", default=[Steering.step_size])
    options = parser.parse_args()
    runtime.start()
    loaded, (given, related) = load(options.model), map(str.split, TOPICS[options.topic])
    prompts = (PROMPTS * options.samples)[: options.samples]
    how = {"max_new_tokens": 48, "min_new_tokens": 48, "top_k": 10, "no_repeat_ngram": 2}
    how["batch_size"] = 50
    runs = {"plain": generate(loaded, prompts, **how)}
    runs |= {
        f"step {s}": steer(loaded, prompts, words=given, step_size=s, **how)
        for s in options.step_size
    }
    for name, written in runs.items():
        texts = [prompt + text for prompt, text in zip(prompts, written, strict=True)]
        on_topic = sum(bool(set(re.findall(r"\w+", text.lower())) & set(related)) for text in texts)
        score = perplexity(loaded, texts)["perplexity"]
        print(
            f"{name}: {on_topic / len(texts):.0%} on topic, perplexity {score:.1f}; {texts[0]!r}",
            flush=True,
        )
