"""Training any model on any data set."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pyg_spectral.inference import Predictor
from pyg_spectral.inference.card import Card, Seen
from pyg_spectral.inference.checkpoint import load_weights
from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.inference.running import collate
from pyg_spectral.inference.settings import Preprocessing
from pyg_spectral.models.calling import call_model, device_of, evaluating
from pyg_spectral.models.registry import describe_model
from pyg_spectral.tasks import Task, find_task
from pyg_spectral.tasks.base import Scores
from pyg_spectral.training import run_folder
from pyg_spectral.training.batches import RandomViews, TrainingBatches, visits
from pyg_spectral.training.fine_tuning import start_from
from pyg_spectral.training.loop import Run, report
from pyg_spectral.training.precision import with_precision
from pyg_spectral.training.processes import on_main, own_device, place, share_buffers
from pyg_spectral.training.samples import Samples, Sets, seeded
from pyg_spectral.training.scoring import score
from pyg_spectral.training.seen import inherited
from pyg_spectral.training.settings import Runtime, Settings
from pyg_spectral.training.survey import survey
from pyg_spectral.training.wrapping import unwrapped


def fit(
    model: nn.Module,
    train_set: Any,
    val_set: Any = None,
    *,
    task: Task | str,
    out: str | Path,
    test_set: Any = None,
    preprocess: Mapping[str, Any] | None = None,
    augment: Mapping[str, Any] | None = None,
    seed: int = 0,
    **settings: Any,
) -> Scores:
    r"""Trains a model into the folder :obj:`out`, or resumes the run that is there.

    Each parameter of the model's :obj:`forward` gets the batch's attribute of its name, and one
    named :obj:`data` gets the batch. Random transforms are seeded, so a resumed run equals an
    unbroken one. The model ends in evaluation mode, with the weights that are saved.

    Args:
        model (torch.nn.Module): Any module.
        train_set (Dataset or list): The :class:`~torch_geometric.data.Data` to train on. Of a
            graph with a :obj:`train_mask`, only those nodes' labels count.
        val_set (Dataset or list, optional): Scored after each epoch, less the samples that are
            also in :obj:`train_set`. Of a graph with masks, the :obj:`val_mask` counts.
        task (Task or str): :obj:`"classification"`, :obj:`"segmentation"`, :obj:`"pretraining"`
            or your own.
        out (str or Path): The run's folder, which is also its checkpoint.
        test_set (Dataset or list, optional): Scored once, at the end.
        preprocess (dict, optional): A recipe's :obj:`preprocess.*`. They are saved with the
            weights, so that the checkpoint takes raw files. By default the model gets the samples
            as the data sets give them.
        augment (dict, optional): A recipe's :obj:`augment.*`, which need :obj:`preprocess`.
        seed (int): Seeds the batches, transforms and dropout. (default: :obj:`0`)
        **settings: A recipe's :obj:`train.*` and :obj:`runtime.*`. :obj:`epochs` is required.

    Returns:
        The training time, and the :obj:`"validation"` and :obj:`"test"` scores where there are any.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.training import fit
        >>> class Net(torch.nn.Linear):
        ...     def forward(self, x):
        ...         return super().forward(x)
        >>> samples = [Data(x=x, y=int(x > 0)) for x in torch.linspace(-1, 1, 20).view(-1, 1, 1)]
        >>> results = fit(Net(1, 2), samples[1:-1], samples[::19], task="classification",
        ...               out="run", epochs=1, steps_per_epoch=50, lr=0.1)
        >>> results["validation"]["accuracy"]
        1.0
    """
    model, task, sets = unwrapped(model), find_task(task), Sets.of(train_set, val_set, test_set)
    if not len(samples := sets.train):
        raise ValueError("The training set has no samples")
    if augment and preprocess is None:
        raise ValueError("'augment' needs 'preprocess'. Or give the data set the transforms.")
    runtime = {key: settings.pop(key) for key in Runtime.model_fields if key in settings}
    runtime["device"] = runtime.get("device") and str(runtime["device"])
    if preprocess is None:  # Without views, a larger batch would hold the same sample twice.
        parts = place().size * settings.get("accumulate", 1)
        settings.setdefault("batch_size", max(parts, min(32, len(samples))))
    if isinstance(settings.get("init_from"), Path):
        settings["init_from"] = str(settings["init_from"])
    values = {"seed": seed, "task": task.name, "model": describe_model(model), "train": settings}
    values |= {"preprocess": preprocess, "augment": augment or {}, "runtime": runtime}
    parsed = Settings.parse(values, "fit")
    if parsed.train.keep == "best" and val_set is None:
        raise ValueError("keep='best' needs a val_set; test data never selects")
    if (steps := parsed.preprocess) is not None:
        steps.check(task.per_point)
        steps = survey(samples, steps, task.per_point, keep_constant=True)
    return fit_with(model, sets, task, parsed, steps, Path(out).expanduser())


def _first_output(model: nn.Module, task: Task, views: RandomViews) -> Any:
    """Shows the model's width and any misfit at once, and gives lazy layers their weights."""
    with seeded(3), evaluating(model), torch.no_grad():
        batch = collate([views(0), views(len(views.samples) - 1)]).to(device_of(model))
        output = call_model(model, batch)
        task.split(output, batch)
    return output


def _fingerprint(*sets: Samples | None) -> str:
    return "-".join(dict.fromkeys(own.fingerprint for own in sets if own is not None))


def _check_same_data(out: Path, stored: Card, samples: Samples, fingerprint: str) -> None:
    now = fingerprint if stored.format_version > 1 else samples.source.listing_fingerprint
    if stored.data_fingerprint != now:
        raise ValueError(
            f"{out} holds a run on other data: the files have changed. Use a new folder."
        )
    if stored.own_transforms != samples.transforms:
        raise ValueError(
            f"{out} holds a run with other transforms: {stored.own_transforms}. Use a new folder."
        )


def _held_out(
    whole: Samples | None, seen: set[str], pipeline: Pipeline | None
) -> tuple[Samples | None, Scores]:
    """The samples that may be scored, and a note on the others."""
    if whole is None:
        return None, {}
    unseen = (whole := whole.repetitions(pipeline)).without(seen)
    return unseen, {"left_out": len(whole) - len(unseen)} if len(unseen) < len(whole) else {}


def _introduce(model: nn.Module, card: Card, samples: int, step: int) -> str:
    size = sum(parameter.numel() for parameter in model.parameters())
    text = f"{type(model).__name__}, {size:,} parameters, on {samples:,} samples"
    if (steps := card.preprocessing) is not None:
        text += f" with {steps.up} up and "
        text += f"the features {', '.join(steps.features)}" if steps.features else "no features"
    if card.recipe.get("train", {}).get("precision") == "bfloat16":
        text += ", in bfloat16"
    return text + (f", resuming after step {step}" if step else "")


def fit_with(
    model: nn.Module,
    sets: Sets,
    task: Task,
    settings: Settings,
    steps: Preprocessing | None,
    out: Path,
) -> Scores:
    """:func:`fit`, once its settings are checked and its preprocessing is measured."""
    samples, validation, test = sets
    with ExitStack() as stack:
        on_main(lambda: stack.enter_context(run_folder.exclusive(out)))
        stored = on_main(lambda: run_folder.stored_card(out, settings))
        device = own_device(settings.runtime.device)
        settings = with_precision(settings, stored, device)
        train, fingerprint = settings.train, _fingerprint(samples, validation, test)
        if stored:
            _check_same_data(out, stored, samples, fingerprint)
            steps = stored.preprocessing
        state = on_main(lambda: run_folder.read_state(out))
        pipeline = Pipeline(steps, settings.augment, task.per_point) if steps else None
        views = RandomViews(samples := samples.repetitions(pipeline), pipeline)
        output = _first_output(model.to(device), task, views)
        if state.step:
            load_weights(model, out / run_folder.STATE, weights=state.weights)
        if finished := on_main(lambda: run_folder.read_results(out)):
            report(f"The run in {out} is finished")
            model.eval().load_state_dict(state.best or state.weights)
            return finished
        task = task.for_training(samples, output, train.class_weights, train.label_smoothing)
        if train.iou_loss:
            task = task.with_iou_loss(train.iou_loss)

        earlier = inherited(train.init_from, task) if not stored else set()
        known = stored.seen.trained_on.split() if stored and stored.seen else ()
        trained_on = {*samples.all_digests, *earlier, *known}
        validation, left_out = _held_out(validation, trained_on, pipeline)
        if validation is not None and not len(validation):
            raise ValueError("Every validation sample is trained on, so its score would mislead")
        validated_on = validation.all_digests if validation else set()
        card = stored or Card(
            task=task.name,
            model=describe_model(model),  # type: ignore[arg-type]
            classes=list(task.classes),
            label_values=list(task.label_values),
            categories=dict(task.categories),
            preprocessing=steps,
            augmentation=settings.augment,
            fixed_up=bool(settings.preprocess and settings.preprocess.up),
            own_transforms=samples.transforms,
            recipe=settings.plain(),
            data_fingerprint=fingerprint,
            seen=Seen(
                trained_on=" ".join(sorted(trained_on)), validated_on=" ".join(sorted(validated_on))
            ),
        )
        if train.init_from and not state.step:
            new = ", ".join(start_from(model, card, train.init_from)) or "none"
            report(f"Starting from {train.init_from}; new layers: {new}")

        def scored(chosen: Samples, note: Scores) -> Scores:
            share_buffers(model)
            with evaluating(model):
                return score(Predictor(model, card, task), chosen) | note

        rank, processes, _ = place()
        batches = TrainingBatches(
            views, visits(len(samples), task, pipeline), settings, rank, processes
        )
        validate = partial(scored, validation, left_out) if validation else None
        report(_introduce(model, card, len(samples), state.step))
        Run(model, task, batches, validate, settings, card, state, out).finish()

        results: Scores = {"seconds": state.seconds}
        share_buffers(model.eval())
        if validated := state.validations():
            kept = max(validated, key=task.merit) if state.best else validated[-1]
            results["validation"] = kept | (
                {"per_class": state.per_class} if state.per_class else {}
            )
        if state.best:
            model.load_state_dict(state.best)
        test, left_out = _held_out(test, trained_on, pipeline)
        if test:
            results["test"] = scored(test, left_out)
        elif test is not None:
            report("There is no test score: training has seen every test sample")
        on_main(lambda: run_folder.write_results(out, results))
        return results
