"""The `evaluate` command: a task's scores, or a pre-trained model's loss and perplexity."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax import files, runtime, sharding
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.prepare import Settings, prepare
from pretrain_jax.data.rows import Rows
from pretrain_jax.data.sources import Data, Source
from pretrain_jax.errors import UserError, require
from pretrain_jax.hub.checkpoint import load_checkpoint, open_checkpoint
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.recipes import feeding
from pretrain_jax.recipes import pretrain_setup as setup
from pretrain_jax.recipes.recipe import find_recipe
from pretrain_jax.recipes.use_task import evaluate_task
from pretrain_jax.tasks.packing import batch_tokens
from pretrain_jax.tasks.perplexity import perplexity
from pretrain_jax.tasks.registry import TASKS, tasks_of


def evaluate(
    model: files.PathLike,
    data: Data | None = None,
    *,
    task: str | None = None,
    length: int | None = None,
    stride: int | None = None,
    dtype: str = "float32",
    overrides: Mapping[str, Any] | None = None,
    **columns: str,
) -> dict[str, Any]:
    """Scores all of `data`, or the held-out part of a prepared corpus or of the run's own.

    A decoder reads text through a sliding window. An encoder is scored by its recipe's loss,
    and a fine-tuned model by its task, with `columns` as for `finetune`.
    """
    runtime.start()
    checkpoint = open_checkpoint(model)
    if task in TASKS or (task is None and tasks_of(checkpoint)):
        require(data, "Give the labelled file with --data.")
        sizes = {k: v for k, v in {"length": length, "stride": stride}.items() if v is not None}
        overrides = {**sizes, **(overrides or {})}
        return evaluate_task(
            checkpoint, data or "", task=task, overrides=overrides, dtype=dtype, **columns
        )
    require(not overrides, "--config.FIELD options are for a fine-tuned model's task.")
    checkpoint.model.require_head("lm")
    own_task = "perplexity" if checkpoint.model.family.is_decoder else "fill-mask"
    require(task in (None, own_task), f"This model is scored by --task {own_task}, not {task}.")
    if not data:
        data = checkpoint.record.get("paths", {}).get("corpus", "")
        require(
            data
            and Corpus.is_in(data)
            and Corpus(data).fingerprint == checkpoint.record["fingerprints"]["data"],
            f"Give --data: the corpus of {model} is not on this machine.",
        )
    source = setup.find_data(data, columns.get("encoding", "utf-8"), columns.get("text", ""))
    config = _config(checkpoint, length)
    if isinstance(source, Source) and checkpoint.model.family.is_decoder:
        loaded = load_checkpoint(checkpoint, None, dtype)
        return perplexity(loaded, source.documents(), length=config.length, stride=stride)

    require(stride is None, "--stride is for a decoder's sliding window over text.")
    if isinstance(source, Source):
        words = config.corpus.words if config.get("masking", {}).get("whole_words") else "jieba"
        stream = prepare(source, checkpoint.tokenizer, Settings(0.0, words)).train
    else:
        same = source.tokenizer.fingerprint == checkpoint.tokenizer.fingerprint
        require(same, f"{source.folder} was prepared with another tokenizer.")
        if source.held_out is None:
            raise UserError(f"{source.folder} has no held-out text. Give --data other text.")
        stream = source.held_out

    mesh = sharding.make_mesh()
    backbone, params, tokenizer = load_checkpoint(checkpoint, mesh, dtype)
    recipe = find_recipe(config.recipe)(config, backbone, tokenizer)
    rows = Rows(stream, recipe.sampler, recipe.stages[-1][1], seed=0)
    size = max(1, batch_tokens() // rows.length) * sharding.batch_shards(mesh)
    score = feeding.evaluator(recipe, rows, mesh, size, rows.per_epoch)
    return {"examples": rows.per_epoch, **score(params)}


def _config(checkpoint: Checkpoint, length: int | None) -> ConfigDict:
    """The run's own config, or for a model from elsewhere the plain objective of its kind."""
    limit = checkpoint.model.config.max_length
    if "recipe" in checkpoint.record.get("config", {}):
        config = ConfigDict(checkpoint.record["config"])
    elif checkpoint.model.family.is_decoder:
        config = configs.get_config("gpt2:small", {"length": limit})
    else:
        config = configs.get_config("bert:base", {"length": limit, "next_sentence": False})
    config.length = config.length if length is None else length
    require(8 <= config.length <= limit, f"--length must lie between 8 and {limit}.")
    return config
