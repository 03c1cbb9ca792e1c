"""The `pretrain` command: checks its inputs, then runs a recipe's stages on the shared loop."""

from collections.abc import Mapping
from typing import Any

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from pretrain_jax import files, runtime, sharding
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.prepare import Settings, corpus_fingerprint, prepare
from pretrain_jax.data.rows import Rows
from pretrain_jax.data.sources import Data
from pretrain_jax.errors import require
from pretrain_jax.hub.checkpoint import open_checkpoint
from pretrain_jax.hub.transfer import starting_params
from pretrain_jax.hub.workdirs import describe
from pretrain_jax.models.cost import training_flops
from pretrain_jax.recipes import feeding
from pretrain_jax.recipes import pretrain_setup as setup
from pretrain_jax.recipes.recipe import Recipe, find_recipe
from pretrain_jax.text.loading import read_tokenizer
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training import runs
from pretrain_jax.training.logs import say
from pretrain_jax.training.loop import Stage, train
from pretrain_jax.training.settings import check_mesh, micro_batches
from pretrain_jax.workdir import Workdir


def pretrain(
    config: str | ConfigDict,
    workdir: files.PathLike,
    data: Data | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    tokenizer: Tokenizer | files.PathLike | None = None,
    start: files.PathLike | None = None,
    encoding: str = "utf-8",
    text: str = "",
) -> dict[str, Any]:
    """Trains in `workdir`, or resumes there, and returns the first and last losses.

    `config` is `NAME[:SIZE]` or a config. `start` is a model to continue from. `text` names the
    field that holds the text, in data that has fields.
    """
    runtime.start()
    require(not (start and tokenizer), "--from brings its own tokenizer. Leave out --tokenizer.")
    origin = open_checkpoint(start) if start else None
    config = setup.resolve_config(config, overrides or {}, origin)
    mesh = sharding.make_mesh(**config.mesh)
    check_mesh(config, mesh, config.model.heads)
    source, folder = setup.find_data(data, encoding, text), Workdir(workdir)
    setup.refuse_idle_overrides(overrides or {}, source, bool(origin or tokenizer))

    with runs.claim(folder):
        record: dict[str, Any] = {"config": config.to_dict()}
        folder.check(record)
        given = origin.tokenizer if origin else tokenizer
        if given is None and folder.has_progress():
            given = read_tokenizer(folder.path)
        tokenizer = setup.choose_tokenizer(config, source, given)

        vocab_size = max(tokenizer.vocab_size, origin.model.config.vocab_size if origin else 0)
        make_recipe, model = find_recipe(config.recipe), setup.make_model(config, vocab_size)
        portable = make_recipe(config, model, tokenizer)
        model = setup.with_route(model, *(length for _, length in portable.stages))
        recipe = make_recipe(config, model, tokenizer)

        settings = Settings(**config.corpus)
        record["fingerprints"] = {
            "tokenizer": tokenizer.fingerprint,
            "data": source.fingerprint
            if isinstance(source, Corpus)
            else corpus_fingerprint(source, tokenizer, settings),
            "starting model": origin and origin.fingerprint(),
        }
        folder.check(record)
        corpus = source if isinstance(source, Corpus) else prepare(source, tokenizer, settings)
        stages = _stages(config, recipe, corpus, mesh)

        record |= {"model": describe(portable.model), "paths": {"corpus": str(corpus.folder)}}
        runs.begin(folder, record, tokenizer)
        say(
            f"{recipe.model.count_params():,} parameters, {len(corpus.train):,} tokens of text, "
            f"{mesh.size} {jax.default_backend()} device(s), {model.config.compute_dtype}, "
            f"{model.config.route} attention."
        )

        def first_params() -> Any:
            return starting_params(recipe.model, mesh, config.seed, origin, tokenizer, say)

        train(config, folder, mesh, recipe.model.shapes(), first_params, stages)
        return _outcome(folder)


def _stages(config: ConfigDict, recipe: Recipe, corpus: Corpus, mesh: Mesh) -> list[Stage]:
    stages: list[Stage] = []
    for number, (until, length) in enumerate(recipe.stages):
        require(length >= 8, "Rows need a length of at least 8.")
        later = recipe.stages[number + 1 :]
        if until == 0 or (later and later[0][1] == length):
            continue
        rows = Rows(corpus.train, recipe.sampler, length, config.seed, recipe.copies)
        recipe.check(corpus, rows)
        evaluate, parts = None, micro_batches(config, mesh, recipe.model, length)
        if corpus.held_out and config.eval_examples:
            held_out = Rows(corpus.held_out, recipe.sampler, length, seed=0)
            # A small held-out set is gone through a few times, under different masks.
            examples = min(config.eval_examples, 8 * held_out.per_epoch)
            size = config.batch_size // parts
            evaluate = feeding.evaluator(recipe, held_out, mesh, size, examples)
        tokens = config.batch_size * length
        flops = tokens * training_flops(recipe.model.config, length, recipe.scored)
        batch = feeding.batches(rows, mesh, config.batch_size)
        stages.append(Stage(until, recipe.objective, batch, evaluate, parts, tokens, flops))
    return stages


def _outcome(folder: Workdir) -> dict[str, Any]:
    lines = folder.logged()
    outcome: dict[str, Any] = {"step": max(folder.steps())}
    for name in ("loss", "eval_loss"):
        if values := [line[name] for line in lines if name in line]:
            outcome |= {f"first_{name}": values[0], name: values[-1]}
    return outcome
