"""Times `read` against each format's own library, as ratios within one run."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import laspy
import numpy as np

from pyg_spectral.io import read

LAZ_LIMIT = 1.5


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


def compare(path: Path, library: Callable[[Path], object], repeats: int) -> float:
    """Alternates the two, so that both meet the same load, and compares their best times."""
    best = [np.inf, np.inf]
    for _ in range(repeats):
        for i, reader in enumerate((read, library)):
            start = time.perf_counter()
            reader(path)
            best[i] = min(best[i], time.perf_counter() - start)
    ours, theirs = best
    name = f"{library.__module__.partition('.')[0]}.{library.__name__}"
    print(f"{path.name}: read {ours:.2f} s, {name} {theirs:.2f} s, ratio {ours / theirs:.2f}")
    return ours / theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10_000_000, help="a tenth of them as text")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        survey, text = Path(folder, "survey.laz"), Path(folder, "cloud.xyz")
        make_survey(survey, args.points)
        np.savetxt(text, np.random.default_rng(0).normal(size=(args.points // 10, 3)), "%.6f")
        np.testing.assert_allclose(read(text).pos, np.loadtxt(text), atol=1e-6)
        data = read(survey)
        np.testing.assert_allclose(data.pos + data.origin, laspy.read(survey).xyz, 0, 1e-4)
        del data
        compare(text, np.loadtxt, args.repeats)
        if compare(survey, laspy.read, args.repeats) > LAZ_LIMIT:
            raise SystemExit(f"Reading LAZ takes more than {LAZ_LIMIT} times as long as laspy")


if __name__ == "__main__":
    main()
