"""The public transforms that a checkpoint's settings stand for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform, Compose

from pyg_spectral import transforms as T
from pyg_spectral.inference.settings import Augmentation, Preprocessing
from pyg_spectral.progress import progress
from pyg_spectral.transforms.activity import Span
from pyg_spectral.transforms.base import Chain
from pyg_spectral.transforms.randomness import drawing_from
from pyg_spectral.transforms.repetitions import during
from pyg_spectral.transforms.tiles import tile_sides
from pyg_spectral.transforms.views import all_views, rows_by_frame

_MESH_POINTS = 8192
_OTHER_UNITS = 30
_MANY_POINTS = 500_000


@dataclass
class Pipeline:
    """A sample is prepared once and cut into views, each of which is then finished.

    Training draws random views of a sample, and prediction merges those that cover it.
    """

    steps: Preprocessing
    changes: Augmentation
    per_point: bool

    @cached_property
    def splitter(self) -> T.Repetitions:
        """What the model takes for a pause, in training and in a timeline."""
        steps = self.steps
        stated = {name: x for name in ("pause", "shortest") if (x := getattr(steps, name))}
        return T.Repetitions(**stated, still=steps.still_pauses is not False)

    def spans(self, data: Data, up: str | None = None) -> list[Span]:
        if self.steps.remove_background:
            data = T.RemoveBackground(up or self.steps.up)(data)
        return self.splitter.spans(data)

    def repetitions(self, data: Data, up: str | None = None) -> list[Data]:
        """The parts of a recording that are samples of their own."""
        return list(during(data, self.spans(data, up))) if self.steps.repetitions else [data]

    def prepare(self, up: str | None = None, ordered: bool = True) -> Compose:
        steps, parts = self.steps, []
        if not self.per_point:
            parts.append(T.SampleSurface(max(_MESH_POINTS, steps.num_points)))
        if steps.remove_background:
            parts.append(T.RemoveBackground(up or steps.up))
        if steps.drop_strays:
            parts.append(T.RemoveStrays())
        if ordered:
            parts.append(T.CanonicalOrder(tuple(steps.stored)))
        parts.append(T.TurnUpright(up or steps.up))
        if "extent" in steps.features:
            parts.append(T.AddExtent())
        return Chain([*parts, T.AddProgress()] if steps.paced else parts)

    def _points(self, drop: float = 0.0) -> T.PointViews:
        return T.PointViews(self.steps.num_points, self.steps.fps_points, drop, self.per_point)

    @cached_property
    def _regions(self) -> list[T.Views]:
        steps, changes = self.steps, self.changes
        window = steps.clip_length, steps.frame_stride, steps.clip_stride
        speed = min(changes.speed), max(changes.speed)
        clips = T.ClipViews(
            *window, steps.paced, speed, changes.time_warp, self.per_point, steps.keep_gaps
        )
        return (
            [clips, T.TileViews(steps.tile_size, steps.tile_overlap)]
            if steps.tile_size
            else [clips]
        )

    @cached_property
    def _cuts(self) -> list[T.Views]:
        """Where a frame has one subset, it is chosen once for all the clips that show it."""
        return (
            [*self._regions, self._points()] if self.per_point else [self._points(), *self._regions]
        )

    def _augmentations(self) -> Iterator[BaseTransform]:
        changes = self.changes
        if changes.depth_stretch > 1:
            yield T.RandomStretch(depth=changes.depth_stretch)
        if changes.warp:
            yield T.RandomWarp(changes.warp)
        if {*changes.scale, *changes.stretch} != {1}:
            yield T.RandomStretch(*((min(x), max(x)) for x in (changes.scale, changes.stretch)))  # type: ignore[arg-type]
        if any(turns := (changes.rotate, changes.tilt, changes.quarter_turns, changes.mirror)):
            yield T.RandomTurn(*turns)
        if changes.shift:
            yield T.RandomShift(changes.shift)
        if changes.jitter:
            yield T.RandomNoise(changes.jitter)

    def _finish(self, augmented: bool) -> list[BaseTransform]:
        steps, phased = self.steps, "phase" in self.steps.features
        return [
            T.NormalizeTile(steps.tile_size, steps.scale)
            if steps.tile_size
            else T.Normalize(steps.normalize, steps.scale, steps.depth_gain),
            *(self._augmentations() if augmented else ()),
            *([T.AddPhase(len(range(0, steps.clip_length, steps.frame_stride)))] if phased else ()),
            T.SelectFeatures(
                steps.attributes, steps.feature_mean, steps.feature_std, steps.compress
            ),
        ]

    def random_view(self) -> Compose:
        """From a prepared sample to an input for training."""
        return Chain([*self._regions, self._points(self.changes.drop_points), *self._finish(True)])

    def main_view(self, up: str | None = None) -> Compose:
        """From a sample to one fixed input."""
        first = [T.MainView([self.splitter])] if self.steps.repetitions else []
        parts = *first, *self.prepare(up).transforms, T.MainView(self._cuts), *self._finish(False)
        return Compose(list(parts))

    def views(self, prepared: Data, votes: int = 0) -> Iterator[Data]:
        """The inputs from which a result is merged: once, or seeded and augmented for each vote."""
        finish = Chain(self._finish(votes > 0))
        for vote in range(max(1, votes)):
            stream, sample, cuts = np.random.default_rng(vote), prepared, self._cuts
            if votes and not self.per_point:
                with drawing_from(stream):
                    sample, cuts = self._points()(prepared), self._regions
            for view in self._covering(sample) if self.per_point else all_views(cuts, sample):
                with drawing_from(stream):
                    view = finish(view)
                yield view

    def _covering(self, prepared: Data) -> Iterator[Data]:
        clips, *tiles = self._regions
        total = sum(len(clip.pos) for clip in clips.views(prepared))
        total *= self.steps.tile_overlap**2 if tiles else 1
        with progress(
            None, "Labelling", total, unit="point", enabled=total > _MANY_POINTS
        ) as shown:
            for region in all_views(self._regions, prepared):
                yield from self._points().views(region)
                shown.update(len(region.pos))

    def check_units(self, prepared: Data) -> None:
        """Tiles have the training data's units, and in others a model would answer nonsense."""
        points, size = self.steps.tile_points, self.steps.tile_size
        if not (points and size):
            return
        ratio = np.median(tile_sides(prepared, points, np.random.default_rng(0))) / size
        fills_a_tile = min(map(len, rows_by_frame(prepared))) >= points
        if ratio > _OTHER_UNITS or (fills_a_tile and 0 < ratio < 1 / _OTHER_UNITS):
            raise ValueError(
                f"its points lie {ratio:.3g} times as far apart as the training data's. "
                "Convert it to the units that the model was trained in."
            )
