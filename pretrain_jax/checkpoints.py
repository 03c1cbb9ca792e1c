"""Saves and restores sharded arrays with orbax."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree
from orbax.checkpoint import checkpoint_managers as policies

from pretrain_jax.errors import RunError, UserError


class Saver:
    """Saves in the background. Keeps the latest `keep` checkpoints, and the best by each score."""

    def __init__(self, folder: Path, keep: int, scores: Sequence[str] = ("score",)) -> None:
        best = [
            policies.BestN(
                get_metric_fn=lambda metrics, name=name: metrics[name],
                n=1,
                keep_checkpoints_without_metrics=False,  # what a kill left half deleted
            )
            for name in scores
        ]
        self.scores = scores
        options = ocp.CheckpointManagerOptions(
            best_fn=best[0].get_metric_fn,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(keep), *best]),
            cleanup_tmp_directories=True,
        )
        self.folder, self.manager = folder, ocp.CheckpointManager(folder, options=options)

    def save(
        self, step: int, trees: dict[str, PyTree], position: Any, scores: Mapping[str, float]
    ) -> None:
        """Returns once the arrays are on the host. It raises if the save before it failed."""
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        arguments = ocp.args.Composite(**items, position=ocp.args.JsonSave(position))
        metrics = {name: scores.get(name, -1e300) for name in self.scores}
        self._guarded(lambda: self.manager.save(step, args=arguments, metrics=metrics, force=True))

    def _guarded(self, action: Any) -> None:
        try:
            action()
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as ValueError
            raise RunError(
                f"Could not save a checkpoint in {self.folder}: {str(error)[:300]}\n"
                "The earlier checkpoints are whole. Fix the cause and run the same command."
            ) from error

    def __enter__(self) -> "Saver":
        return self

    def __exit__(self, kind: type | None, error: Any, trace: TracebackType | None) -> None:
        self._guarded(self.manager.close)


def restore(folder: Path, step: int, name: str, like: PyTree) -> PyTree:
    """One tree of a checkpoint, laid out as `like` says, whatever mesh it was saved from.

    What `like` lacks stays unread, such as the projections that a student was trained with.
    """
    layout = ocp.checkpoint_utils.construct_restore_args(like)
    wanted = ocp.args.PyTreeRestore(like, restore_args=layout, partial_restore=True)
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            tree = checkpointer.restore(folder / str(step) / name, wanted)
        for path, leaf in jax.tree.leaves_with_path(tree):
            if isinstance(leaf, jax.ShapeDtypeStruct):  # orbax hands back what it did not find
                raise LookupError(f"It lacks {jax.tree_util.keystr(path)}.")
        return tree
    except Exception as error:  # orbax wraps what tensorstore raises in a bare Exception
        raise UserError(
            f"Cannot read the checkpoint {folder / str(step)}: {str(error)[:300]}\n"
            "If it is damaged, remove it to use the one before."
        ) from error
