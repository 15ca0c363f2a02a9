"""The settings that a checkpoint stores, and that recipes share with it."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from pyg_spectral.axes import Up

Share = Annotated[float, Field(ge=0, lt=1)]
Chance = Annotated[float, Field(ge=0, le=1)]
Range = tuple[PositiveFloat, PositiveFloat]

# Features that are attributes of a sample. Any other name is a column, which `read` puts in x.
OF_THE_VIEW = {"pos": 3, "phase": 1}  # With their widths. They are standardised already.
ATTRIBUTES = "x", "rgb", "normal", "extent", *OF_THE_VIEW
_DERIVED = {"extent": 3} | OF_THE_VIEW
# What training measures if a recipe says "auto", and the values that stand in until then.
_MEASURABLE = {"num_points": 1024, "clip_length": 1024, "scale": 1.0}
_FOR_ACTIONS = "remove_background", "keep_gaps", "repetitions", "pause", "shortest", "measured"
_TYPE_NAME = re.compile(r"\[|^constrained-")  # pydantic lists a union's members among the keys.


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any, source: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the misspelling says more.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            key = ".".join(part for part in map(str, first["loc"]) if not _TYPE_NAME.search(part))
            cause = "no such setting" if first["type"] == "extra_forbidden" else first["msg"]
            cause = cause.removeprefix("Value error, ")
            raise ValueError(f"{source}: {key}: {cause}" if key else f"{source}: {cause}") from None

    def plain(self) -> dict[str, Any]:
        """In JSON's types. pydantic's own conversion refuses a path with undecodable bytes."""
        return json.loads(json.dumps(self.model_dump(), default=str))


class Model(Section):
    """A registered class's name. Other keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    name: str

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_extra or {}


class Preprocessing(Section):
    """How a sample becomes the model's input. Training fills in what it measures."""

    num_points: PositiveInt = 1024
    fps_points: PositiveInt | None = None
    drop_strays: bool | None = None
    normalize: Literal["sphere", "box", "rms", "center", "median"] = "sphere"
    scale: PositiveFloat = 1.0
    depth_gain: PositiveFloat = 1.0
    up: Up | None = None
    find_pose: bool = False
    features: list[str] | Literal["auto"] = []
    feature_mean: list[float] = []
    feature_std: list[NonNegativeFloat] = []
    clip_length: PositiveInt = 1
    frame_stride: PositiveInt = 1
    clip_stride: PositiveInt = 1
    paced: Chance = 0.0
    tile_size: PositiveFloat | None = None
    tile_points: PositiveInt | None = None
    tile_overlap: PositiveInt = 2
    metres: bool = False
    ranked: list[str] = []
    cell_size: PositiveFloat | Literal["auto"] | None = None
    tile_cells: PositiveInt = 36
    spacing: Range | None = None
    compress: bool = False
    remove_background: bool | None = None
    keep_gaps: bool = False
    repetitions: bool = False
    pause: PositiveInt | None = None
    shortest: PositiveInt | None = None
    still_pauses: bool | None = None
    measured: list[Literal["num_points", "clip_length", "scale"]] = []

    @model_validator(mode="before")
    @classmethod
    def _note_what_to_measure(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        open_ = {name: x for name, x in _MEASURABLE.items() if values.get(name) == "auto"}
        return values | open_ | {"measured": list(open_)} if open_ else values

    @field_validator("features", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        if value is None or (isinstance(value, str) and value != "auto"):
            return re.findall(r"[^,\s][^,]*", value or "")
        return value

    @field_validator("features")
    @classmethod
    def _is_unambiguous(cls, names: Any) -> Any:
        if names != "auto" and len(set(names)) < len(names):
            raise ValueError("a feature is listed twice")
        if names != "auto" and "x" in names and set(names) - set(ATTRIBUTES):
            raise ValueError("'x' cannot stand beside named columns: name its columns too")
        return names

    @property
    def columns(self) -> list[str]:
        """The features to ask ``read`` for."""
        return [] if self.features == "auto" else [n for n in self.features if n not in ATTRIBUTES]

    @property
    def attributes(self) -> list[str]:
        """The attributes of a sample that hold the features."""
        return list(dict.fromkeys(n if n in ATTRIBUTES else "x" for n in self.features))

    @property
    def stored(self) -> list[str]:
        """Those of the attributes that a sample must bring along."""
        return [name for name in self.attributes if name not in _DERIVED]

    @property
    def stored_width(self) -> int:
        return len(self.feature_mean) - sum(_DERIVED.get(name, 0) for name in self.attributes)

    @property
    def keeps_units(self) -> bool:
        return self.normalize in ("center", "median")

    @property
    def tile_side(self) -> float | None:
        """In the data's units, once training has measured them."""
        if isinstance(self.cell_size, float):
            return self.cell_size * self.tile_cells
        return self.tile_size

    @property
    def ranked_columns(self) -> list[int] | None:
        """Those of ``x`` that are ranked, or ``None`` for all."""
        if "x" in self.ranked and "x" in self.features:
            return None
        return [place for place, name in enumerate(self.columns) if name in self.ranked]

    def check(self, per_point: bool) -> None:
        """Refuses settings that do not suit answers for each point, or for each sample."""
        if per_point or self.clip_length == 1:
            for name in _FOR_ACTIONS:
                if getattr(self, name):
                    what = f'{self.measured[0]}="auto"' if name == "measured" else name
                    raise ValueError(f"preprocess.{what} is for classifying videos")
        if self.repetitions and self.find_pose:
            raise ValueError("preprocess.find_pose cannot stand beside repetitions")
        if self.keep_gaps and self.paced:
            raise ValueError("preprocess.paced ignores time, so it cannot stand beside keep_gaps")
        if self.paced and (per_point or self.clip_length <= self.frame_stride):
            raise ValueError("preprocess.paced is for classifying clips of several frames")
        if self.cell_size and (self.clip_length > 1 or self.tile_points or self.tile_size):
            raise ValueError("preprocess.cell_size takes no clips, and sizes tiles by tile_cells")
        if not per_point:
            if self.tile_size or self.tile_points or self.cell_size:
                raise ValueError("only segmentation works on tiles")
            return
        if self.frame_stride > 1 or self.clip_stride > self.clip_length:
            raise ValueError("segmentation labels every frame, so its clips cannot skip any")
        if self.depth_gain != 1:
            raise ValueError("preprocess.depth_gain is not for segmentation")
        for name in "fps_points", "drop_strays", "find_pose":
            if getattr(self, name):
                raise ValueError(f"segmentation labels every point: it takes no preprocess.{name}")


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
    thin: Annotated[float, Field(gt=0, le=1)] = 1.0
    strays: Chance = 0.0
    feature_jitter: Chance = 0.0
    drop_features: Share = 0.0
    speed: Range = (1.0, 1.0)
    time_warp: Chance = 0.0
