"""Recipes: TOML files that say all there is to say about a training run."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, NonNegativeInt, PositiveInt, model_validator

from pyg_spectral.inference.checkpoint import CARD, read_card
from pyg_spectral.inference.settings import Preprocessing, Section, Share
from pyg_spectral.models.calling import forward_parameters
from pyg_spectral.models.registry import find_model, is_registered
from pyg_spectral.tasks import Task, find_task
from pyg_spectral.training.settings import Settings

_RECIPES = Path(__file__).parent / "recipes"
_PATHS = "data.root", "train.init_from"


class DataSettings(Section):
    """Other keys are options of :func:`~pyg_spectral.datasets.open_dataset`."""

    model_config = ConfigDict(extra="allow")
    root: Any = None  # As text, pydantic would refuse a path with undecodable bytes.
    train_split: str = "train"
    validation: Share | Literal["val"] = 0.0
    validation_fold: NonNegativeInt = 0
    test: bool = True


class FewShot(Section):
    way: PositiveInt = 5
    shot: PositiveInt = 10
    folds: PositiveInt = 10
    fold: NonNegativeInt | None = None


class Recipe(Settings):
    r"""The checked settings of a run. :func:`load_recipe` makes one.

    Example:
        >>> from pyg_spectral.training import load_recipe
        >>> load_recipe("sm3d-demo").model.name
        'SM3DClassifier'
    """

    preprocess: Preprocessing = Preprocessing()
    data: DataSettings = DataSettings()
    few_shot: FewShot | None = None

    def find_task(self) -> Task:
        """The recipe's task, or else the one that its model was registered for."""
        return find_task(self.task or find_model(self.model.name).task or "classification")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        model, task = find_model(self.model.name), self.find_task()
        if self.train.keep == "best" and not self.data.validation:
            raise ValueError("train.keep='best' needs data.validation; test data never selects")
        self.preprocess.check(task.per_point)
        takes_frames = forward_parameters(model.cls).keys() & {"time", "data"}
        if self.preprocess.clip_length > 1 and not takes_frames:
            raise ValueError(
                f"{self.model.name} takes one frame, so preprocess.clip_length must be 1"
            )
        if self.few_shot and task.layout != "classification":
            raise ValueError("few_shot needs a classifier")
        if self.few_shot and (self.data.validation == "val" or not self.data.test):
            raise ValueError("a few_shot episode has a training and a test split, and uses both")
        return self

    def on(self, root: str | Path | None) -> Self:
        """This recipe with another data folder, if one is given."""
        data = self.data.model_copy(update={"root": str(root)})
        return self.model_copy(update={"data": data}) if root else self


def list_recipes() -> list[str]:
    """The names of the recipes that come with the package.

    Example:
        >>> from pyg_spectral.training import list_recipes
        >>> "sm3d-demo" in list_recipes()
        True
    """
    return sorted(path.stem for path in _RECIPES.glob("*.toml"))


@cache
def bundled_data_options() -> list[dict[str, Any]]:
    """The ``data`` section of each bundled recipe."""
    return [_read(name, Path(), ()).get("data", {}) for name in list_recipes()]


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


def _extend(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A model of another family takes the base's task, and none of its model's arguments."""
    sections = base.get("model"), changes.get("model")
    names = [section.get("name") if isinstance(section, dict) else None for section in sections]
    if names[0] != names[1] and all(isinstance(n, str) and is_registered(n) for n in names):
        old, new = (find_model(str(name)) for name in names)
        if old.encoder is None or old.encoder is not new.encoder:
            base = base | {"model": {}} | ({} if new.task else {"task": base.get("task", old.task)})
    return _merge(base, changes)


def _load_toml(path: Path) -> dict[str, Any]:
    quoting = "Write a Windows path in single quotes, as in root = 'C:\\data'."
    try:
        values = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1].strip()
        hint = quoting if "\\" in line else "Text needs straight quotes, and decimals a point."
        raise ValueError(f"{path} is not valid TOML: {error}, in {line!r}. {hint}") from None
    for section, key in (name.split(".") for name in _PATHS):
        own = values.get(section)
        if isinstance(own, dict) and re.search(r"[\0-\x1f]", str(own.get(key))):
            raise ValueError(f"{path}: {section}.{key} reads as {own[key]!r}. {quoting}")
    return values


def _read(name: str | Path, folder: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    bundled = name in list_recipes()
    path = _RECIPES / f"{name}.toml" if bundled else folder / Path(name).expanduser()
    if (path / CARD).is_file():
        return read_card(path).recipe
    if not path.is_file():
        raise FileNotFoundError(
            f"'{name}' is neither a file nor a recipe: {', '.join(list_recipes())}"
        )
    if path.resolve() in seen:
        raise ValueError(f"{path} extends itself")
    values = _load_toml(path)
    parent = values.pop("extends", None)
    base = _read(str(parent), path.parent, (*seen, path.resolve())) if parent else {}
    return _extend(base, values)


def _parse_value(written: str) -> Any:
    try:
        return tomllib.loads(f"value = {written}")["value"]
    except tomllib.TOMLDecodeError:  # Text needs no quotes, also in a list.
        if listed := re.fullmatch(r"\[([^][{}]*)\]", written.strip()):
            return [_parse_value(item.strip()) for item in listed[1].split(",")]
        return {"True": True, "False": False}.get(written, written)


def _parse_override(text: str) -> dict[str, Any]:
    key, equals, written = text.partition("=")
    if not (key and equals):
        raise ValueError(f"An override looks like train.epochs=10, not '{text}'")
    value = _parse_value(written)
    if key.strip() in _PATHS and not isinstance(value, str):  # A folder may be called 2024.
        value = written
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return value


def load_recipe(name: str | Path, overrides: Iterable[str] = ()) -> Recipe:
    """Reads a bundled recipe, a TOML file or the recipe in a run's folder, and applies overrides.

    Example:
        >>> from pyg_spectral.training import load_recipe
        >>> load_recipe("sm3d-demo", ["train.lr=1e-3"]).train.lr
        0.001
    """
    changes: dict[str, Any] = {}
    for override in overrides:
        changes = _merge(changes, _parse_override(override))
    return Recipe.parse(_extend(_read(name, Path(), ()), changes), name)
