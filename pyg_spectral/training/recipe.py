"""Recipes: TOML files that say all there is to say about a training run."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from pyg_spectral.axes import Up

Task = Literal["classification", "segmentation", "pretraining"]
Share = Annotated[float, Field(ge=0, lt=1)]
Chance = Annotated[float, Field(ge=0, le=1)]
Range = tuple[PositiveFloat, PositiveFloat]
S = TypeVar("S", bound="Section")

MODEL_TASKS: dict[str, Task] = {
    "SM3DClassifier": "classification",
    "SM3DSegmenter": "segmentation",
    "SM3DAutoencoder": "pretraining",
    "STSMixerClassifier": "classification",
    "STSMixerSegmenter": "segmentation",
}
_RECIPES = Path(__file__).parent / "recipes"
_TYPE_NAME = re.compile(r"\[|^constrained-")  # pydantic lists a union's members among the keys.


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls: type[S], values: Any, source: object) -> S:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the misspelling says more.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            key = ".".join(part for part in map(str, first["loc"]) if not _TYPE_NAME.search(part))
            cause = "no such setting" if first["type"] == "extra_forbidden" else first["msg"]
            cause = cause.removeprefix("Value error, ")
            raise ValueError(f"{source}: {key}: {cause}" if key else f"{source}: {cause}") from None


class Model(Section):
    """A class of :mod:`pyg_spectral.models`. Other keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    name: str

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.name not in MODEL_TASKS:
            raise ValueError(f"'{self.name}' is none of {', '.join(MODEL_TASKS)}")
        return self

    @property
    def task(self) -> Task:
        return MODEL_TASKS[self.name]

    @property
    def takes_videos(self) -> bool:
        return self.name.startswith("STSMixer")


class DataSettings(Section):
    """Other keys are options of :func:`~pyg_spectral.datasets.open_dataset`."""

    model_config = ConfigDict(extra="allow")
    root: str | None = None
    train_split: str = "train"
    validation: Share | Literal["val"] = 0.0
    validation_fold: NonNegativeInt = 0
    test: bool = True


class Preprocessing(Section):
    """How a sample becomes the model's input. Training fills in what it measures."""

    num_points: PositiveInt = 1024
    fps_points: PositiveInt | None = None
    normalize: Literal["sphere", "box", "rms", "center"] = "sphere"
    scale: PositiveFloat = 1.0
    depth_gain: PositiveFloat = 1.0
    up: Up | None = None
    features: list[Literal["x", "rgb", "normal", "extent"]] | Literal["auto"] = []
    feature_mean: list[float] = []
    feature_std: list[float] = []
    clip_length: PositiveInt = 1
    frame_stride: PositiveInt = 1
    clip_stride: PositiveInt = 1
    paced: Chance = 0.0
    tile_size: PositiveFloat | None = None
    tile_points: PositiveInt | None = None
    tile_overlap: PositiveInt = 2


class Augmentation(Section):
    scale: Range = (1.0, 1.0)
    stretch: Range = (1.0, 1.0)
    depth_stretch: Annotated[float, Field(ge=1)] = 1.0
    shift: NonNegativeFloat = 0.0
    rotate: NonNegativeFloat = 0.0
    tilt: NonNegativeFloat = 0.0
    quarter_turns: Chance = 0.0
    mirror: bool = False
    warp: NonNegativeFloat = 0.0
    jitter: NonNegativeFloat = 0.0
    drop_points: Share = 0.0
    speed: Range = (1.0, 1.0)
    time_warp: Chance = 0.0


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
    precision: Literal["float32", "bfloat16"] = "float32"
    keep: Literal["last", "best"] = "last"
    validate_every: PositiveInt = 1
    init_from: str | None = None


class FewShot(Section):
    way: PositiveInt = 5
    shot: PositiveInt = 10
    folds: PositiveInt = 10
    fold: NonNegativeInt | None = None


class Runtime(Section):
    """Settings that a resumed run may change."""

    workers: NonNegativeInt = 0
    checkpoint_minutes: NonNegativeFloat = 10.0
    activation_checkpointing: bool = False
    compile: bool = False


class Recipe(Section):
    seed: NonNegativeInt = 0
    model: Model
    data: DataSettings = DataSettings()
    preprocess: Preprocessing = Preprocessing()
    augment: Augmentation = Augmentation()
    train: Training
    few_shot: FewShot | None = None
    runtime: Runtime = Runtime()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        task, steps = self.model.task, self.preprocess
        if self.train.keep == "best" and not self.data.validation:
            raise ValueError("train.keep='best' needs data.validation; test data never selects")
        if task == "segmentation" and (
            steps.frame_stride > 1 or steps.clip_stride > steps.clip_length
        ):
            raise ValueError("segmentation labels every frame, so its clips cannot skip any")
        if task == "segmentation" and steps.fps_points:
            raise ValueError(
                "segmentation labels every point, so it takes no preprocess.fps_points"
            )
        if steps.depth_gain != 1 and task == "segmentation":
            raise ValueError("preprocess.depth_gain is not for segmentation")
        if steps.paced and (task != "classification" or steps.clip_length <= steps.frame_stride):
            raise ValueError("preprocess.paced is for classifying clips of several frames")
        if steps.clip_length > 1 and not self.model.takes_videos:
            raise ValueError(
                f"{self.model.name} takes one frame, so preprocess.clip_length must be 1"
            )
        if task != "segmentation" and (steps.tile_size or steps.tile_points):
            raise ValueError("only segmentation works on tiles")
        if task != "classification" and self.few_shot:
            raise ValueError("few_shot needs a classifier")
        if self.few_shot and (self.data.validation == "val" or not self.data.test):
            raise ValueError("a few_shot episode has a training and a test split, and uses both")
        return self

    def on(self, root: str | Path | None) -> Self:
        """This recipe with another data folder, if one is given."""
        data = self.data.model_copy(update={"root": str(root)})
        return self.model_copy(update={"data": data}) if root else self


def list_recipes() -> list[str]:
    """The names of the recipes that come with the package."""
    return sorted(path.stem for path in _RECIPES.glob("*.toml"))


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, so the text "none" stands for it."""
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict):
            below = base.get(key)
            merged[key] = _merge(below if isinstance(below, dict) else {}, value)
        else:
            merged[key] = None if value in ("none", "None") else value
    return merged


def _read(name: str | Path, folder: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    path = _RECIPES / f"{name}.toml" if name in list_recipes() else folder / name
    if not path.is_file():
        raise FileNotFoundError(
            f"'{name}' is neither a file nor a recipe: {', '.join(list_recipes())}"
        )
    if path.resolve() in seen:
        raise ValueError(f"{path} extends itself")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    parent = values.pop("extends", None)
    return _merge(
        _read(str(parent), path.parent, (*seen, path.resolve())) if parent else {}, values
    )


def _parse_override(text: str) -> dict[str, Any]:
    key, equals, written = text.partition("=")
    if not (key and equals):
        raise ValueError(f"An override looks like train.epochs=10, not '{text}'")
    try:
        value = tomllib.loads(f"value = {written}")["value"]
    except tomllib.TOMLDecodeError:  # Text needs no quotes.
        value = {"True": True, "False": False}.get(written, written)
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return value


def load_recipe(name: str | Path, overrides: Iterable[str] = ()) -> Recipe:
    """Reads a bundled recipe or a TOML file, and applies overrides such as ``"train.lr=1e-3"``."""
    values = _read(name, Path(), ())
    for override in overrides:
        values = _merge(values, _parse_override(override))
    return Recipe.parse(values, name)
