"""Depth frames and their camera."""

import json
import math
import re
from pathlib import Path

import numpy as np
import torch

from pyg_spectral.io.checks import check_complete, check_count
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.options import ReadOptions

MSR_NAME = re.compile(r"a\d+_s\d+_e\d+_sdepth", re.IGNORECASE)
UP = "-y"  # Rows count downwards.
_MSR_FOCAL_LENGTH = 280.0
_SATURATED = 65535
_KEYS = ("fx", "fy", "cx", "cy", "depth_scale")
_ALIASES = {"ppx": "cx", "ppy": "cy"}  # RealSense.
_LEVELS_ABOVE = 3  # From <root>/<split>/<class>/<video> up to <root>.


def has_camera(path: Path, options: ReadOptions) -> bool:
    return options.intrinsics is not None or camera_file(path) is not None


def camera_file(path: Path) -> Path | None:
    folders = (path.parent.resolve() / path.name).parents[: _LEVELS_ABOVE + 1]
    return next(filter(Path.is_file, (folder / "intrinsics.json" for folder in folders)), None)


def back_project(depth: np.ndarray, path: Path, options: ReadOptions) -> Cloud:
    """The points of one frame [H, W] or of a video [T, H, W]."""
    from pyg_spectral.ops.depth import depth_to_points

    if depth.ndim not in (2, 3) or depth.dtype.kind not in "iuf":
        raise ValueError(f"{depth.dtype} {list(depth.shape)} is not one or more depth frames")
    check_count(depth.size, "pixels")
    fx, fy, cx, cy, scale = _camera(path, options, *depth.shape[-2:])
    depth = depth.astype(np.promote_types(depth.dtype, np.float32), "C")
    depth[depth == _SATURATED] = 0
    pos, valid = depth_to_points(torch.from_numpy(depth), (fx, fy, cx, cy), scale)
    cloud = Cloud(pos.numpy(), valid.numpy().ravel(), {}, up=UP)
    if depth.ndim == 3:
        sizes = [np.count_nonzero(frame) for frame in valid.numpy()]
        cloud.attributes["time"] = np.repeat(np.arange(len(depth)), sizes)
    return cloud


def _camera(path: Path, options: ReadOptions, height: int, width: int) -> list[float]:
    """What the caller says about the camera, and the rest from the file beside the frames."""
    settings = {}
    if MSR_NAME.fullmatch(path.stem):
        settings = {"fx": _MSR_FOCAL_LENGTH, "fy": _MSR_FOCAL_LENGTH, "depth_scale": 1.0}
        settings |= {"cx": width / 2, "cy": height / 2}
    stated = {} if options.depth_scale is None else {"depth_scale": options.depth_scale}
    if options.intrinsics is not None:
        if len(options.intrinsics) != 4:
            raise ValueError(f"intrinsics must be (fx, fy, cx, cy), not {options.intrinsics}")
        stated |= zip(_KEYS, map(float, options.intrinsics), strict=False)
    if file := camera_file(path) if len(stated) < len(_KEYS) else None:
        settings |= _load_camera(file, [key for key in _KEYS if key not in stated], height, width)
    settings |= stated
    if missing := [key for key in _KEYS if not math.isfinite(settings.get(key, math.nan))]:
        raise ValueError(
            f"depth frames need {', '.join(missing)}: give intrinsics (fx, fy, cx, cy) and "
            "depth_scale (0.001 for millimetres), or "
            + (f"add what is missing to {file}" if file else "put an intrinsics.json beside them")
            + ', as in {"fx": 525, "fy": 525, "cx": 319.5, "cy": 239.5, "depth_scale": 0.001}'
        )
    return [settings[key] for key in _KEYS]


def _load_camera(file: Path, keys: list[str], height: int, width: int) -> dict[str, float]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{file} must be a JSON object with {', '.join(keys)}")
    content = {_ALIASES.get(key.lower(), key.lower()): value for key, value in content.items()}
    size = content.get("width"), content.get("height")
    if "fx" in keys and all(isinstance(side, int) for side in size) and size != (width, height):
        raise ValueError(
            f"it has {width} x {height} pixels, but {file} is for {size[0]} x {size[1]}"
        )
    settings = {}
    for key in filter(content.__contains__, keys):
        try:
            settings[key] = float(content[key])
        except (ValueError, TypeError):
            raise ValueError(f"{file}: {key} is {json.dumps(content[key])}, not a number") from None
    # Open3D and others state the units in a metre under the same name.
    if settings.get("depth_scale", 0) >= 1000:
        scale = settings["depth_scale"]
        raise ValueError(
            f"{file}: depth_scale is the length of one depth unit, so {scale:g} units a metre "
            f"are written {1 / scale:g}"
        )
    return settings


def read_png(path: Path, options: ReadOptions) -> Cloud:
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as image:
        if not image.mode.startswith("I"):
            raise ValueError(f"a picture (mode {image.mode}), not a 16-bit depth image")
        check_count(image.width * image.height, "pixels")
        return back_project(np.asarray(image), path, options)


def read_mat(path: Path, options: ReadOptions) -> Cloud:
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
    return back_project(np.moveaxis(depth, 2, 0) if depth.ndim == 3 else depth, path, options)


def read_msr_bin(path: Path, options: ReadOptions) -> Cloud:
    check_count(max(path.stat().st_size // 4 - 3, 0), "pixels")
    values = np.fromfile(path, "<u4")
    check_complete(len(values), 3, "header values")
    frames, width, height = values[:3].tolist()
    check_complete(len(values) - 3, frames * height * width, "pixels")
    return back_project(values[3:].reshape(frames, height, width), path, options)
