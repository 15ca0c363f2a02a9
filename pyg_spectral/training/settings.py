"""The settings of a run, whether a recipe or a caller of :func:`fit` gives them."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pyg_spectral.inference.settings import Augmentation, Model, Preprocessing, Section, Share


class Training(Section):
    epochs: PositiveInt
    steps_per_epoch: PositiveInt | None = None
    min_steps_per_epoch: PositiveInt = 1
    batch_size: PositiveInt = 32
    accumulate: PositiveInt = 1
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    lr: PositiveFloat = 1e-3
    min_lr: NonNegativeFloat = 1e-6
    weight_decay: NonNegativeFloat = 0.05
    warmup: Share = 0.1
    milestones: list[PositiveInt] | None = None
    clip_norm: PositiveFloat | None = 10.0
    label_smoothing: Share = 0.0
    class_weights: Literal["cube_root", "inverse_log"] | None = None
    iou_loss: NonNegativeFloat = 0.0
    freeze_norms: Share = 0.0
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    keep: Literal["last", "best"] = "last"
    validate_every: PositiveInt = 1
    init_from: str | None = None


class Runtime(Section):
    """Settings that a resumed run may change."""

    device: str | None = None
    workers: NonNegativeInt | None = None
    checkpoint_minutes: NonNegativeFloat = 10.0
    activation_checkpointing: bool = False
    compile: bool = False


class Settings(Section):
    seed: NonNegativeInt = 0
    task: str | None = None
    model: Model
    preprocess: Preprocessing | None = None
    augment: Augmentation = Augmentation()
    train: Training
    runtime: Runtime = Runtime()
