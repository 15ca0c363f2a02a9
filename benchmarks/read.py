"""Reading files against each format's own library."""

from functools import partial
from pathlib import Path

import laspy
import numpy as np

from benchmarks.measure import race, race_table
from pyg_spectral.io import read


def make_survey(path: Path, count: int) -> None:
    """A coloured airborne survey in map coordinates, scanned line by line."""
    rng = np.random.default_rng(0)
    las = laspy.create(point_format=3)
    las.header.scales, las.header.offsets = [0.001] * 3, [500_000, 5_400_000, 0]
    line, step = np.divmod(np.arange(count), 3000)
    las.x = 500_000 + 0.3 * step + rng.normal(0, 0.03, count)
    las.y = 5_400_000 + 0.3 * line + rng.normal(0, 0.03, count)
    las.z = 300 + 20 * np.sin(step / 300) + rng.normal(0, 0.05, count)
    las.gps_time = np.arange(count) * 1e-5
    las.classification = rng.integers(1, 3, count, np.uint8)
    for name in ("intensity", "red", "green", "blue"):
        las[name] = rng.integers(100, 140, count, np.uint16)
    las.write(path)


def run(folder: Path) -> None:
    survey, text = folder / "survey.laz", folder / "cloud.xyz"
    make_survey(survey, 10_000_000)
    np.savetxt(text, np.random.default_rng(0).normal(size=(1_000_000, 3)), "%.6f")
    np.testing.assert_allclose(read(text).pos, np.loadtxt(text), atol=1e-6)
    data = read(survey)
    np.testing.assert_allclose(data.pos + data.origin, laspy.read(survey).xyz, 0, 1e-4)
    race_table()
    race("LAZ, 10 million points", partial(read, survey), {"laspy": partial(laspy.read, survey)})
    race("XYZ, 1 million points", partial(read, text), {"loadtxt": partial(np.loadtxt, text)})
