"""The public transforms that a checkpoint's settings stand for."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from itertools import chain
from typing import BinaryIO

import numpy as np
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform, Compose

from pyg_spectral import transforms as T
from pyg_spectral.inference.blocks import Blocks
from pyg_spectral.inference.limits import blank_features, check_spacing
from pyg_spectral.inference.settings import Augmentation, Preprocessing
from pyg_spectral.progress import progress
from pyg_spectral.transforms.activity import DENSE_FRAME, Span
from pyg_spectral.transforms.base import Chain
from pyg_spectral.transforms.randomness import drawing_from
from pyg_spectral.transforms.repetitions import during
from pyg_spectral.transforms.tiles import tile_sides
from pyg_spectral.transforms.views import all_views, rows_by_frame

_MESH_POINTS = 8192
_OTHER_UNITS = 30
_STRAY_TILES = 0.12, 4.0  # How far strays move, in tile sides.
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
        still = steps.still_pauses  # Earlier checkpoints do not say.
        still = steps.num_points >= DENSE_FRAME if still is None else still
        return T.Repetitions(**stated, still=still)

    def spans(self, data: Data, up: str | None = None) -> list[Span]:
        if self.steps.remove_background:
            data = T.RemoveBackground(up or self.steps.up)(data)
        return self.splitter.spans(data)

    def repetitions(self, data: Data, up: str | None = None) -> list[Data]:
        """The parts of a recording that are samples of their own."""
        return list(during(data, self.spans(data, up))) if self.steps.repetitions else [data]

    @property
    def ranks(self) -> T.RankFeatures | None:
        columns = self.steps.ranked_columns
        return None if columns == [] else T.RankFeatures(columns)

    def calibration(self) -> list[BaseTransform]:
        """What takes the scanner's units and gain out of a whole sample."""
        return [part for part in (T.ToMetres() if self.steps.metres else None, self.ranks) if part]

    def prepare(self, up: str | None = None, ordered: bool = True) -> Compose:
        steps, parts = self.steps, self.calibration()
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
            [clips, T.TileViews(steps.tile_side, steps.tile_overlap)]
            if steps.tile_side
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

    @property
    def _tile_scale(self) -> float:
        """A tile's side, as the model sees it."""
        return self.steps.tile_cells if self.steps.cell_size else self.steps.scale

    def _finish(self, augmented: bool) -> list[BaseTransform]:
        steps, phased = self.steps, "phase" in self.steps.features
        return [
            T.NormalizeTile(steps.tile_side, self._tile_scale)
            if steps.tile_side
            else T.Normalize(steps.normalize, steps.scale, steps.depth_gain),
            *(self._augmentations() if augmented else ()),
            *([T.AddPhase(len(range(0, steps.clip_length, steps.frame_stride)))] if phased else ()),
            T.SelectFeatures(
                steps.attributes, steps.feature_mean, steps.feature_std, steps.compress
            ),
        ]

    def random_view(self) -> Compose:
        """From a prepared sample to an input for training."""
        changes = self.changes
        (clips, *tiles), points = self._regions, self._points(changes.drop_points)
        parts = [clips, *tiles, points] if tiles else [replace(clips, points=points)]  # type: ignore[type-var]
        if changes.thin < 1:
            parts.append(T.RandomDensity(changes.thin))
        parts += self._finish(True)
        if changes.strays:
            near, far = (share * self._tile_scale for share in _STRAY_TILES)
            parts.append(T.RandomStrays((near, far), changes.strays))
        if changes.feature_jitter or changes.drop_features:
            parts.append(T.RandomFeatures(changes.feature_jitter, changes.drop_features))
        return Chain(parts)

    def main_view(self, up: str | None = None) -> Compose:
        """From a sample to one fixed input."""
        first = [T.MainView([self.splitter])] if self.steps.repetitions else []
        parts = *first, *self.prepare(up).transforms, T.MainView(self._cuts), *self._finish(False)
        return Compose(list(parts))

    def views(self, prepared: Data, votes: int = 0) -> Iterator[Data]:
        """The inputs from which a result is merged: once, or seeded and augmented for each vote."""
        if self.steps.cell_size:
            for frame in self._regions[0].views(prepared):
                (blocks := self.blocks(BytesIO())).add(frame)
                yield from chain.from_iterable(self.block_views(blocks, votes))
            return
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

    def blocks(self, store: BinaryIO) -> Blocks:
        steps = self.steps
        return Blocks(store, float(steps.cell_size or 1), steps.tile_cells, steps.attributes)

    def block_views(
        self, blocks: Blocks, votes: int, rank: Callable[[Data], Data] | None = None
    ) -> Iterator[Iterator[Data]]:
        """Checks a whole scan, then gives the views of each block. ``rank`` is for raw features."""
        steps, changes, rank = self.steps, self.changes, rank or copy.copy
        _, *augment, select = self._finish(votes > 0)
        tile, spacing = blocks.typical()
        check_spacing(spacing, steps, changes)
        blank = blank_features(select(rank(tile)), blocks.recorded, steps, changes)

        def views(block: Data) -> Iterator[Data]:
            for vote in range(max(1, votes)):
                with drawing_from(np.random.default_rng(vote)):
                    view = Chain([*augment, select])(block)
                if blank is not None:
                    view.x[:, blank] = 0
                yield view

        is_long = blocks.count > _MANY_POINTS
        with progress(None, "Labelling", blocks.count, unit="point", enabled=is_long) as shown:
            for block in blocks.views(steps.num_points):
                yield views(rank(block))
                shown.update(int(block.view_weight.count_nonzero()))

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
