"""The training loop, which is the same for every task."""

import json
import logging
import time
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from tqdm import tqdm

from pyg_spectral.training import run_folder
from pyg_spectral.training.batches import TrainingBatches
from pyg_spectral.training.checkpoint import (
    CARD,
    Card,
    Category,
    build_model,
    start_from,
    with_all_arguments,
    write_text,
)
from pyg_spectral.training.evaluation import Scores, over_folds, score, summarize
from pyg_spectral.training.losses import class_weights, task_loss
from pyg_spectral.training.optimization import learning_rate, make_optimizer
from pyg_spectral.training.predictor import Predictor
from pyg_spectral.training.processes import accelerator, main_first, on_main, share_buffers
from pyg_spectral.training.recipe import Recipe, load_recipe
from pyg_spectral.training.splits import Splits, open_splits
from pyg_spectral.training.survey import Survey, survey

logger = logging.getLogger("pyg_spectral")


def _describe(recipe: Recipe, dataset: Any, found: Survey) -> Card:
    measured = {
        "num_classes": dataset.num_classes,
        "in_channels": len(found.preprocessing.feature_mean),
    }
    labelled = recipe.model.task != "pretraining"
    return Card(
        model=with_all_arguments(
            recipe.model, num_categories=len(dataset.categories or ()), **measured
        ),
        classes=dataset.classes if labelled else [],
        label_values=dataset.label_values if labelled else [],
        categories={
            dataset.categories[i]: Category(index=i, parts=dataset.category_parts[i])
            for i in found.categories
        },
        preprocessing=found.preprocessing,
        recipe=recipe,
        data_fingerprint=dataset.fingerprint,
    )


def _merit(scores: Scores) -> float:
    if "chamfer" in scores:
        return -scores["chamfer"]
    return scores["miou" if "miou" in scores else "accuracy"]


class _Run:
    """A model, its optimiser and its data, at some step of a recipe."""

    def __init__(self, recipe: Recipe, splits: Splits, out: Path) -> None:
        self.recipe, self.splits, self.out, self.accelerator = recipe, splits, out, accelerator()
        found, settings = survey(splits.train, recipe), recipe.train
        described = _describe(recipe, splits.train, found)
        self.card, self.state = on_main(lambda: run_folder.open_run(out, described))
        torch.manual_seed(recipe.seed)
        self.model = build_model(self.card.model)
        if self.state.step:
            self.model.load_state_dict(self.state.weights)
            self.report(f"Resuming after step {self.state.step}")
        elif settings.init_from:
            new = start_from(self.model, self.card, settings.init_from)
            self.report(
                f"Starting from {settings.init_from}; new layers: {', '.join(new) or 'none'}"
            )
        for block in self.model.get_submodule("encoder.blocks").children():
            if recipe.runtime.activation_checkpointing:
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)
            if recipe.runtime.compile:
                block.compile()
        self.wrapped = self.accelerator.prepare(self.model)
        self.optimizer = make_optimizer(self.model, settings)
        self.optimizer.load_state_dict(
            self.optimizer.state_dict() | {"state": self.state.optimizer}
        )
        weights = class_weights(found.class_counts, settings.class_weights)
        self.class_weights = None if weights is None else weights.to(self.accelerator.device)
        ranks = self.accelerator.process_index, self.accelerator.num_processes
        self.batches = TrainingBatches(
            splits.train, found.visits, recipe, self.card.preprocessing, *ranks
        )
        self.epoch_steps = settings.steps_per_epoch or max(
            1, len(self.batches.pool) // settings.batch_size
        )

    def report(self, message: str) -> None:
        if self.accelerator.is_main_process:
            logger.info(message)

    def take_step(self, parts: list) -> float:
        settings, device = self.recipe.train, self.accelerator.device
        self.wrapped.train()
        total = torch.zeros((), device=device)
        for number, (batch, share, seed) in enumerate(parts, start=1):
            torch.manual_seed(seed)
            batch = batch.to(device)
            with self.accelerator.no_sync(self.wrapped) if number < len(parts) else nullcontext():
                with torch.autocast(device.type, torch.bfloat16, settings.precision == "bfloat16"):
                    output = batch.through(self.wrapped, self.card.model)
                loss = share * task_loss(
                    output, batch.y, self.class_weights, settings.label_smoothing
                )
                # Gradients are averaged over the processes, and the shares already sum to one.
                self.accelerator.backward(loss * self.accelerator.num_processes)
            total += loss.detach()
        norm = nn.utils.clip_grad_norm_(
            self.model.parameters(), settings.clip_norm or torch.inf, foreach=True
        )
        total = self.accelerator.reduce(total, "sum")
        if not (total + norm).isfinite():
            raise ValueError(
                f"The loss or its gradient is not finite at step {self.state.step + 1}. The last "
                f"checkpoint in {self.out} is whole. A lower train.lr may help."
            )
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(settings, self.state.step, self.epoch_steps)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.state.step += 1
        return float(total)

    def end_epoch(self) -> None:
        state, settings = self.state, self.recipe.train
        epoch = state.step // self.epoch_steps
        row: dict[str, Any] = {
            "epoch": epoch,
            "step": state.step,
            "loss": state.loss_sum / self.epoch_steps,
        }
        row |= {"lr": self.optimizer.param_groups[0]["lr"], "seconds": state.seconds}
        state.loss_sum, message = 0.0, f"Epoch {epoch}/{settings.epochs}: loss {row['loss']:.4f}"
        due = epoch % settings.validate_every == 0 or epoch == settings.epochs
        if self.splits.validation is not None and due:
            row["validation"] = self.score(self.splits.validation)
            message += f", validation {summarize(row['validation'])}"
            earlier = [_merit(past["validation"]) for past in state.history if "validation" in past]
            if settings.keep == "best" and all(
                _merit(row["validation"]) > merit for merit in earlier
            ):
                state.best = self.weights()
        state.history.append(row)
        self.report(message)

    def weights(self) -> dict[str, Tensor]:
        return {name: x.detach().cpu().clone() for name, x in self.model.state_dict().items()}

    def save(self, new_epochs: list[dict[str, Any]], restart_log: bool = False) -> None:
        if self.accelerator.is_main_process:
            self.state.weights, self.state.optimizer = (
                self.weights(),
                self.optimizer.state_dict()["state"],
            )
            run_folder.save(self.out, self.card, self.state)
            run_folder.log_to_tensorboard(self.out, new_epochs, restart_log)

    def score(self, dataset: Any) -> Scores:
        share_buffers(self.model)
        return score(Predictor(self.model, self.card), dataset)

    def fit(self) -> None:
        state, runtime, total = (
            self.state,
            self.recipe.runtime,
            self.recipe.train.epochs * self.epoch_steps,
        )
        if state.step:
            self.save(state.history, restart_log=True)
        loader = DataLoader(
            self.batches, None, sampler=range(state.step, total), num_workers=runtime.workers
        )
        quiet = None if self.accelerator.is_main_process else True
        saved = ticked = time.monotonic()
        with tqdm(
            loader, "Training", total, initial=state.step, leave=False, disable=quiet
        ) as progress:
            for parts in progress:
                loss = self.take_step(parts)
                progress.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                now = time.monotonic()
                state.loss_sum, state.seconds, ticked = (
                    state.loss_sum + loss,
                    state.seconds + now - ticked,
                    now,
                )
                if epoch_ends := state.step % self.epoch_steps == 0:
                    self.end_epoch()
                if epoch_ends or now - saved >= 60 * runtime.checkpoint_minutes:
                    self.save(state.history[-1:] if epoch_ends else [])
                    saved = time.monotonic()


def _train_once(recipe: Recipe, data: str | Path | None, out: Path) -> Scores:
    with main_first():
        splits = open_splits(recipe, data)
    run = _Run(recipe, splits, out)
    path = out / run_folder.RESULTS
    if finished := on_main(lambda: path.exists() and json.loads(path.read_text(encoding="utf-8"))):
        return finished
    size = sum(parameter.numel() for parameter in run.model.parameters())
    run.report(
        f"{recipe.model.name}, {size:,} parameters, on {len(splits.train):,} samples "
        f"with {run.card.preprocessing.up} up"
    )
    run.fit()
    results: Scores = {"seconds": run.state.seconds}
    if validated := [row["validation"] for row in run.state.history if "validation" in row]:
        results["validation"] = max(validated, key=_merit) if run.state.best else validated[-1]
    if splits.test is not None:
        run.model.load_state_dict(run.state.best or run.weights())
        results["test"] = run.score(splits.test)
    on_main(lambda: write_text(path, json.dumps(results, indent=2) + "\n"))
    accelerator().free_memory()
    return results


def train(recipe: Recipe | str | Path, out: str | Path, data: str | Path | None = None) -> Scores:
    r"""Trains a model into the folder :obj:`out`, or resumes the run that is there.

    Args:
        recipe (Recipe or str or Path): A recipe, a bundled one's name, or a TOML file.
        out (str or Path): The run's folder, which is also its checkpoint.
        data (str or Path, optional): The data set's folder; by default the recipe's.

    Returns:
        The training time, and the :obj:`"validation"` and :obj:`"test"` scores where there are any.
    """
    recipe, out = (
        recipe if isinstance(recipe, Recipe) else load_recipe(recipe),
        Path(out).expanduser(),
    )
    with ExitStack() as stack:
        on_main(lambda: stack.enter_context(run_folder.exclusive(out)))
        if recipe.few_shot is None or recipe.few_shot.fold is not None:
            return _train_once(recipe, data, out)
        if (out / CARD).exists():
            raise ValueError(f"{out} holds a run of another recipe. Use a new folder.")
        folds = []
        for fold in range(recipe.few_shot.folds):
            episode = recipe.model_copy(
                update={"few_shot": recipe.few_shot.model_copy(update={"fold": fold})}
            )
            folds.append(train(episode, out / f"fold-{fold}", data))
        results: Scores = {"seconds": sum(fold["seconds"] for fold in folds)}
        results |= {
            key: over_folds([fold[key] for fold in folds])
            for key in folds[0].keys() - results.keys()
        }
        on_main(lambda: write_text(out / run_folder.RESULTS, json.dumps(results, indent=2) + "\n"))
        return results
