"""The training loop, which is the same for every model and task."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pyg_spectral.inference.card import Card
from pyg_spectral.models.calling import call_model, device_of
from pyg_spectral.progress import progress
from pyg_spectral.tasks import Task
from pyg_spectral.tasks.base import Scores
from pyg_spectral.tasks.report import summarize
from pyg_spectral.training import run_folder
from pyg_spectral.training.batches import Part, TrainingBatches
from pyg_spectral.training.optimization import learning_rate, make_optimizer
from pyg_spectral.training.processes import end_with_parent, on_main, place
from pyg_spectral.training.run_folder import State
from pyg_spectral.training.settings import Settings
from pyg_spectral.training.wrapping import for_training, tf32_products

# Reading a loss makes the host wait for a GPU, so there it reads this many at a time.
_STEPS_BETWEEN_WAITS = 20


def report(message: str) -> None:
    if place().is_main:
        logging.getLogger("pyg_spectral").info(message)


@dataclass
class Run:
    """A model, its optimiser and its data, at some step."""

    model: nn.Module
    task: Task
    batches: TrainingBatches
    validate: Callable[[], Scores] | None
    settings: Settings
    card: Card
    state: State
    out: Path

    def __post_init__(self) -> None:
        train, self.device, self.place = self.settings.train, device_of(self.model), place()
        self.optimizer = make_optimizer(self.model, train)
        stored = self.optimizer.state_dict() | {"state": self.state.optimizer}
        self.optimizer.load_state_dict(stored)
        one_pass = max(train.min_steps_per_epoch, len(self.batches.pool) // train.batch_size)
        self.epoch_steps = train.steps_per_epoch or one_pass
        self.norms = {
            module: module.momentum
            for module in self.model.modules()
            if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.momentum is not None
        }

    def take_step(self, wrapped: Any, parts: list[Part]) -> Tensor:
        """Returns this process's share of the loss, which is NaN if the gradient is not finite."""
        train, step = self.settings.train, self.state.step
        for module, momentum in self.norms.items():
            # Or a short run's statistics would keep part of their start.
            module.momentum = max(momentum, 1 / (step + 1))
            # A few unlike scans have statistics of their own, which prediction will not have.
            if 0 < train.freeze_norms * train.epochs * self.epoch_steps <= step:
                module.eval()
        total = torch.zeros((), device=self.device)
        for number, (batch, share, seed) in enumerate(parts, start=1):
            torch.manual_seed(seed)
            batch = batch.to(self.device, non_blocking=self.device.type == "cuda")
            with (
                wrapped.no_sync() if self.place.size > 1 and number < len(parts) else nullcontext(),
                tf32_products() if self.device.type == "cuda" else nullcontext(),
            ):
                with torch.autocast(
                    self.device.type, torch.bfloat16, train.precision == "bfloat16"
                ):
                    output = call_model(self.model, batch, wrapped)
                loss = share * self.task.loss(output, batch)
                # Gradients are averaged over the processes, and the shares already sum to one.
                (loss * self.place.size).backward()
            total += loss.detach()
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), train.clip_norm or torch.inf)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(train, step, self.epoch_steps)
        self.optimizer.step()
        self.optimizer.zero_grad()
        for module, momentum in self.norms.items():
            module.momentum = momentum
        self.state.step += 1
        return total + 0 * norm

    def add_losses(self, shares: list[Tensor]) -> float:
        losses = torch.stack(shares)
        if self.place.size > 1:
            torch.distributed.all_reduce(losses)
        for step, loss in enumerate(losses.tolist(), start=self.state.step - len(losses) + 1):
            if not abs(loss) < torch.inf:
                raise ValueError(
                    f"The loss or its gradient is not finite at step {step}. The last checkpoint "
                    f"in {self.out} is whole. If resuming fails too, try a lower train.lr in a "
                    "new folder."
                )
            self.state.loss_sum += loss
        return loss

    def end_epoch(self) -> None:
        state, train = self.state, self.settings.train
        epoch = state.step // self.epoch_steps
        row: dict[str, Any] = {"epoch": epoch, "step": state.step}
        row |= {
            "loss": state.loss_sum / self.epoch_steps,
            "lr": self.optimizer.param_groups[0]["lr"],
        }
        row |= {"seconds": state.seconds}
        state.loss_sum, message = 0.0, f"Epoch {epoch}/{train.epochs}: loss {row['loss']:.4f}"
        if self.validate and (epoch % train.validate_every == 0 or epoch == train.epochs):
            row["validation"] = scores = self.validate()
            per_class, merit = scores.pop("per_class", None), self.task.merit
            message += f", validation {summarize(scores)}"
            if train.keep == "last":
                state.per_class = per_class
            elif all(merit(scores) > merit(earlier) for earlier in state.validations()):
                state.best, state.per_class = self.weights(), per_class
        state.history.append(row)
        report(message)

    def weights(self) -> dict[str, Tensor]:
        return {name: x.detach().cpu().clone() for name, x in self.model.state_dict().items()}

    def save(self, new_epochs: int) -> None:
        if not all(x.isfinite().all() for x in self.model.parameters()):
            raise ValueError(
                f"The weights are not finite after step {self.state.step}. "
                "The last checkpoint is kept."
            )
        self.state.weights = self.weights()
        self.state.optimizer = self.optimizer.state_dict()["state"]
        run_folder.save(self.out, self.card, self.state, new_epochs)
        self.saved = time.monotonic()

    def save_if_due(self, epoch_ends: bool) -> None:
        minutes = (time.monotonic() - self.saved) / 60
        if epoch_ends or minutes >= self.settings.runtime.checkpoint_minutes:
            self.save(int(epoch_ends))

    def finish(self) -> None:
        """Takes the remaining steps."""
        state, total = self.state, self.settings.train.epochs * self.epoch_steps
        if state.step:  # A kill may have come between the state and the files made from it.
            on_main(partial(self.save, len(state.history)))
        loader = DataLoader(
            self.batches,
            batch_size=None,
            sampler=range(state.step, total),
            num_workers=self.settings.runtime.workers or 0,
            collate_fn=list,
            pin_memory=self.device.type == "cuda",
            worker_init_fn=end_with_parent,
        )
        shown = progress(
            loader, "Training", total, initial=state.step, unit="step", enabled=self.place.is_main
        )
        unread, at_a_time = [], 1 if self.device.type == "cpu" else _STEPS_BETWEEN_WAITS
        self.saved = ticked = time.monotonic()
        self.optimizer.zero_grad()
        with for_training(self.model, self.settings.runtime) as wrapped, shown:
            for parts in shown:
                unread.append(self.take_step(wrapped, parts))
                epoch_ends = state.step % self.epoch_steps == 0
                if not epoch_ends and len(unread) < at_a_time:
                    continue
                shown.set_postfix_str(f"loss {self.add_losses(unread):.3f}")
                unread, before, ticked = [], ticked, time.monotonic()
                state.seconds += ticked - before
                if epoch_ends:
                    self.end_epoch()
                on_main(partial(self.save_if_due, epoch_ends))
