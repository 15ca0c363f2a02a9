"""Depth frames and their camera."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from pyg_spectral.io.checks import check_complete, check_count
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.ops.depth import Intrinsics, depth_to_points

MSR_NAME = re.compile(r"a\d+_s\d+_e\d+_sdepth", re.IGNORECASE)
_MSR_FOCAL_LENGTH = 280.0
_LEVELS_ABOVE = 3  # From <root>/<split>/<class>/<video> up to <root>.


@dataclass(frozen=True)
class Camera:
    """What the caller says about the camera. Files beside the frames say the rest."""

    intrinsics: tuple[float, float, float, float] | None = None
    depth_scale: float | None = None

    def is_known(self, path: Path) -> bool:
        return self.intrinsics is not None or _settings_file(path) is not None

    def back_project(self, depth: np.ndarray, path: Path) -> Cloud:
        """The points of one frame [H, W] or of a video [T, H, W]."""
        if depth.ndim not in (2, 3) or depth.dtype.kind not in "iuf":
            raise ValueError(f"{depth.dtype} {list(depth.shape)} is not one or more depth frames")
        check_count(depth.size, "pixels")
        intrinsics, scale = self._resolve(path, *depth.shape[-2:])
        exact = np.promote_types(depth.dtype, np.float32)
        pos, valid = depth_to_points(torch.from_numpy(depth.astype(exact, "C")), intrinsics, scale)
        cloud = Cloud(pos.numpy(), valid.numpy().ravel(), {})
        if depth.ndim == 3:
            sizes = [np.count_nonzero(frame) for frame in valid.numpy()]
            cloud.attributes["time"] = np.repeat(np.arange(len(depth)), sizes)
        return cloud

    def _resolve(self, path: Path, height: int, width: int) -> tuple[Intrinsics, float]:
        settings = {}
        if MSR_NAME.fullmatch(path.stem):
            settings = {"fx": _MSR_FOCAL_LENGTH, "fy": _MSR_FOCAL_LENGTH, "depth_scale": 1.0}
            settings |= {"cx": width / 2, "cy": height / 2}
        if (self.intrinsics is None or self.depth_scale is None) and (file := _settings_file(path)):
            settings |= _load_settings(file)
        if self.intrinsics is not None:
            if len(self.intrinsics) != 4:
                raise ValueError(f"intrinsics must be (fx, fy, cx, cy), not {self.intrinsics}")
            settings |= zip(Intrinsics._fields, map(float, self.intrinsics), strict=True)
        if self.depth_scale is not None:
            settings["depth_scale"] = self.depth_scale
        if missing := [key for key in _KEYS if not math.isfinite(settings.get(key, math.nan))]:
            raise ValueError(
                f"depth frames need {', '.join(missing)}: give intrinsics (fx, fy, cx, cy) and "
                "depth_scale (0.001 for millimetres), or put an intrinsics.json beside them, as in "
                '{"fx": 525, "fy": 525, "cx": 319.5, "cy": 239.5, "depth_scale": 0.001}'
            )
        return Intrinsics(*(settings[key] for key in Intrinsics._fields)), settings["depth_scale"]


_KEYS = (*Intrinsics._fields, "depth_scale")


def _settings_file(path: Path) -> Path | None:
    folders = (path.parent.resolve() / path.name).parents[: _LEVELS_ABOVE + 1]
    return next(filter(Path.is_file, (folder / "intrinsics.json" for folder in folders)), None)


def _load_settings(file: Path) -> dict[str, float]:
    try:
        settings = json.loads(file.read_text("utf-8-sig"))
        return {key: float(value) for key, value in settings.items() if key in _KEYS}
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} must be a JSON object of numbers ({error})") from error


def load_png(path: Path) -> np.ndarray:
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as image:
        if not image.mode.startswith("I"):
            raise ValueError(f"a picture (mode {image.mode}), not a 16-bit depth image")
        return np.asarray(image)


def load_mat(path: Path) -> np.ndarray:
    """The variable ``depth``, or the only image, with MATLAB's last axis, time, moved first."""
    from scipy.io import loadmat, matlab, whosmat

    try:
        version, _ = matlab.matfile_version(path)
    except ValueError as error:
        raise ValueError(f"not a MAT file ({error})") from error
    if version == 2:
        raise ValueError("a MATLAB 7.3 file; save it with the option -v7")
    images = {name: shape for name, shape, _ in whosmat(path) if min(shape[:2]) > 1}
    if "depth" not in images and len(images) != 1:
        raise ValueError(f"it needs one image or a variable 'depth', and has {list(images)}")
    name = "depth" if "depth" in images else next(iter(images))
    check_count(math.prod(images[name]), "pixels")
    depth = loadmat(path, variable_names=[name])[name]
    return np.moveaxis(depth, 2, 0) if depth.ndim == 3 else depth


def load_msr_bin(path: Path) -> np.ndarray:
    values = np.fromfile(path, "<u4")
    check_complete(len(values), 3, "header values")
    frames, width, height = values[:3].tolist()
    check_complete(len(values) - 3, frames * height * width, "pixels")
    return values[3:].reshape(frames, height, width)
