"""Samples in one memory-mapped file: their arrays, a JSON index, then a fixed-size trailer."""

import json
import mmap
import os
import struct
import time
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.io import atomic_path
from pyg_spectral.notices import warn
from pyg_spectral.origin import as_origin

Sample = tuple[str, Data]

_TRAILER = struct.Struct("<QIQ")  # The index's offset, its checksum, and the file's mtime.
_ALIGNMENT = 8


class Store:
    """Reads a file that :func:`write_store` wrote, or raises ValueError if it is damaged."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size < _TRAILER.size:
                raise ValueError(f"{path} is damaged")
            self._buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        start, checksum, stamp = _TRAILER.unpack(self._buffer[-_TRAILER.size :])
        # The stamp reveals a later write without a pass over gigabytes of arrays.
        if status.st_mtime != stamp:
            raise ValueError(f"{path} is damaged")
        text = self._buffer[start : -_TRAILER.size]
        if zlib.crc32(text) != checksum:
            raise ValueError(f"{path} is damaged")
        index = json.loads(text)
        self.names: list[str] = index["names"]
        self.notes: dict[str, Any] = index["notes"]
        self._records: list[dict[str, list[Any]]] = index["records"]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, row: int) -> dict[str, Tensor]:
        sample = {key: self._tensor(*record) for key, record in self._records[row].items()}
        return {key: as_origin(x) if key == "origin" else x for key, x in sample.items()}

    def _tensor(self, shape: list[int], stored: str, offset: int, dtype: str) -> Tensor:
        array = np.ndarray(shape, stored, self._buffer, offset).astype(dtype)
        if stored == "|u1" and array.dtype.kind == "f":
            array /= 255
        return torch.from_numpy(array)

    def __reduce__(self) -> tuple[type["Store"], tuple[Path]]:
        return Store, (self.path,)


def write_store(path: Path, samples: Iterable[Sample], notes: dict[str, Any]) -> None:
    """Streams `samples` to `path`. `notes` is saved last, so `samples` may still add to it."""
    names, records = [], []
    stamp = int(time.time()) // 2 * 2 - 2  # Even seconds suit the coarsest file systems.
    with atomic_path(path) as partial:
        with partial.open("wb") as file:
            for name, data in samples:
                names.append(name)
                records.append({key: _append(file, key, value) for key, value in data})
            if any("time" in record for record in records):
                for record in records:  # Among videos, a cloud is a video of one frame.
                    if "time" not in record:
                        first = torch.zeros(record["pos"][0][0], dtype=torch.long)
                        record["time"] = _append(file, "time", first)
            if any("unit" in record for record in records):
                for record in records:  # Only files in other units than metres state one.
                    if "unit" not in record:
                        record["unit"] = _append(file, "unit", torch.ones(1, 3))
            shared = _shared_keys(names, records)
            records = [{key: record[key] for key in shared} for record in records]
            text = json.dumps({"names": names, "notes": notes, "records": records}).encode()
            file.write(text + _TRAILER.pack(file.tell(), zlib.crc32(text), stamp))
        os.utime(partial, (stamp, stamp))


def _append(file: BinaryIO, key: str, value: object) -> list[Any]:
    if not isinstance(value, Tensor):
        raise ValueError(f"Only tensors can be cached, but '{key}' is a {type(value).__name__}")
    array = stored = value.numpy(force=True)
    if array.dtype == np.int64 and array.size:  # Labels and frame numbers mostly fit a byte.
        stored = array.astype(np.min_scalar_type(min(int(array.min()), -int(array.max()) - 1)))
    elif key == "rgb" and array.dtype == np.float32 and np.isfinite(array).all():
        levels = (array.clip(0, 1) * 255).round()  # So do most colours, without loss.
        stored = levels.astype(np.uint8) if np.array_equal(levels / 255, array) else array
    file.write(bytes(-file.tell() % _ALIGNMENT))
    record = [array.shape, stored.dtype.str, file.tell(), array.dtype.str]
    file.write(stored.tobytes())
    return record


def _shared_keys(names: list[str], records: list[dict[str, list[Any]]]) -> list[str]:
    """The attributes that can be batched: all samples have them, and `x` at one width."""
    shared = []
    for key in dict.fromkeys(key for record in records for key in record):
        forms = [key in record and (key != "x" or record[key][0][1:]) for record in records]
        counts = Counter(forms)
        if len(counts) == 1:
            shared.append(key)
        else:
            odd = names[forms.index(False if False in counts else counts.most_common()[-1][0])]
            warn(f"Dropping '{key}', which the samples do not all have alike (see {odd})")
    return shared
