"""The training loop, which is the same for every task."""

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
    load_weights,
    start_from,
    with_all_arguments,
)
from pyg_spectral.training.evaluation import Scores, over_folds, score, summarize
from pyg_spectral.training.losses import class_weights, task_loss
from pyg_spectral.training.optimization import learning_rate, make_optimizer
from pyg_spectral.training.predictor import Predictor
from pyg_spectral.training.processes import (
    accelerator,
    end_with_parent,
    main_first,
    on_main,
    share_buffers,
)
from pyg_spectral.training.recipe import FewShot, Recipe, load_recipe
from pyg_spectral.training.splits import Splits, open_splits
from pyg_spectral.training.survey import Survey, survey

logger = logging.getLogger("pyg_spectral")

_NORM_MOMENTUM = 0.1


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
            load_weights(self.model, out / run_folder.STATE, weights=self.state.weights)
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
        self.norms = [m for m in self.model.modules() if isinstance(m, nn.BatchNorm1d)]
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
            settings.min_steps_per_epoch, len(self.batches.pool) // settings.batch_size
        )

    def report(self, message: str) -> None:
        if self.accelerator.is_main_process:
            logger.info(message)

    def take_step(self, parts: list) -> float:
        settings, device = self.recipe.train, self.accelerator.device
        self.wrapped.train()
        for module in self.norms:  # Or a short run's statistics would keep part of their start.
            module.momentum = max(_NORM_MOMENTUM, 1 / (self.state.step + 1))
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
                (loss * self.accelerator.num_processes).backward()
            total += loss.detach()
        norm = nn.utils.clip_grad_norm_(
            self.model.parameters(), settings.clip_norm or torch.inf, foreach=True
        )
        total = self.accelerator.reduce(total, "sum")
        if not (total + norm).isfinite():
            raise ValueError(
                f"The loss or its gradient is not finite at step {self.state.step + 1}. The last "
                f"checkpoint in {self.out} is whole. If resuming fails too, try a lower train.lr "
                "in a new folder."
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

    def save(self, new_epochs: int) -> None:
        self.state.weights = self.weights()
        self.state.optimizer = self.optimizer.state_dict()["state"]
        run_folder.save(self.out, self.card, self.state, new_epochs)
        self.saved = time.monotonic()

    def save_if_due(self, epoch_ends: bool) -> None:
        minutes = (time.monotonic() - self.saved) / 60
        if epoch_ends or minutes >= self.recipe.runtime.checkpoint_minutes:
            self.save(int(epoch_ends))

    def score(self, dataset: Any) -> Scores:
        share_buffers(self.model)
        return score(Predictor(self.model, self.card), dataset)

    def fit(self) -> None:
        state, total = self.state, self.recipe.train.epochs * self.epoch_steps
        if state.step:  # A kill may have come between the state and the files made from it.
            on_main(partial(self.save, len(state.history)))
        loader = DataLoader(
            self.batches,
            batch_size=None,
            sampler=range(state.step, total),
            num_workers=self.recipe.runtime.workers,
            worker_init_fn=end_with_parent,
        )
        quiet = None if self.accelerator.is_main_process else True
        self.saved = ticked = time.monotonic()
        with tqdm(loader, "Training", total, initial=state.step, leave=False, disable=quiet) as bar:
            for parts in bar:
                loss = self.take_step(parts)
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                state.loss_sum += loss
                state.seconds += time.monotonic() - ticked
                ticked = time.monotonic()
                if epoch_ends := state.step % self.epoch_steps == 0:
                    self.end_epoch()
                on_main(partial(self.save_if_due, epoch_ends))


def _train_once(recipe: Recipe, out: Path) -> Scores:
    with main_first():
        splits = open_splits(recipe)
    run = _Run(recipe, splits, out)
    if finished := on_main(lambda: run_folder.read_results(out)):
        run.report(f"The run in {out} is finished")
        return finished
    size = sum(parameter.numel() for parameter in run.model.parameters())
    run.report(
        f"{recipe.model.name}, {size:,} parameters, on {len(splits.train):,} samples "
        f"with {run.card.preprocessing.up} up"
        + (f", resuming after step {run.state.step}" if run.state.step else "")
    )
    run.fit()
    results: Scores = {"seconds": run.state.seconds}
    if validated := [row["validation"] for row in run.state.history if "validation" in row]:
        results["validation"] = max(validated, key=_merit) if run.state.best else validated[-1]
    if splits.test is not None:
        run.model.load_state_dict(run.state.best or run.weights())
        results["test"] = run.score(splits.test)
    return results


def _train_folds(recipe: Recipe, protocol: FewShot, out: Path) -> Scores:
    if (out / CARD).exists():
        raise ValueError(f"{out} holds a run of another recipe. Use a new folder.")
    episodes = (protocol.model_copy(update={"fold": fold}) for fold in range(protocol.folds))
    folds = [
        train(recipe.model_copy(update={"few_shot": episode}), out / f"fold-{episode.fold}")
        for episode in episodes
    ]
    scored = (split for split in ("validation", "test") if split in folds[0])
    return {"seconds": sum(fold["seconds"] for fold in folds)} | {
        split: over_folds([fold[split] for fold in folds]) for split in scored
    }


def train(recipe: Recipe | str | Path, out: str | Path, data: str | Path | None = None) -> Scores:
    r"""Trains a model into the folder :obj:`out`, or resumes the run that is there.

    Args:
        recipe (Recipe or str or Path): A recipe, a bundled one's name, or a TOML file.
        out (str or Path): The run's folder, which is also its checkpoint.
        data (str or Path, optional): The data set's folder; by default the recipe's.

    Returns:
        The training time, and the :obj:`"validation"` and :obj:`"test"` scores where there are any.
    """
    recipe = (recipe if isinstance(recipe, Recipe) else load_recipe(recipe)).on(data)
    out = Path(out).expanduser()
    with ExitStack() as stack:
        on_main(lambda: stack.enter_context(run_folder.exclusive(out)))
        stack.callback(accelerator().free_memory)
        if recipe.few_shot is None or recipe.few_shot.fold is not None:
            results = _train_once(recipe, out)
        else:
            results = _train_folds(recipe, recipe.few_shot, out)
        on_main(lambda: run_folder.write_results(out, results))
        return results
