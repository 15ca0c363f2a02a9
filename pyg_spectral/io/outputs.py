"""The one rule for writing: nothing that cannot be made again is replaced unless the user asks."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyg_spectral.io.atomic import atomic_path
from pyg_spectral.io.paths import PathLike, cache_root

Sources = PathLike | Iterable[PathLike]
WAY_OUT = "choose another place, or replace it with --overwrite (overwrite=True)"


@contextmanager
def output_path(
    target: PathLike, *, source: Sources = (), overwrite: bool = False
) -> Iterator[Path]:
    r"""Yields a temporary path to write, which becomes :obj:`target` once it is whole.

    A file in the way is replaced only if it is an earlier result from the same :obj:`source`
    that nobody has changed since. What was written is noted in the cache, not beside the result.

    Args:
        target (str or Path): The file to write. Missing folders are made.
        source (path or paths, optional): What the result is made from. A file is known by its
            content and a folder by its place. Neither is ever replaced.
        overwrite (bool): Whether to replace any other file. (default: :obj:`False`)

    Raises:
        ValueError: If :obj:`target` must not be replaced.

    Example:
        >>> from pathlib import Path
        >>> from pyg_spectral.io import output_path
        >>> with output_path("scores.csv") as temporary:
        ...     _ = temporary.write_text("accuracy,0.9")
        >>> _ = Path("scores.csv").write_text("accuracy,0.9,checked")
        >>> with output_path("scores.csv") as temporary:
        ...     _ = temporary.write_text("accuracy,0.8")
        Traceback (most recent call last):
        ValueError: scores.csv was changed after it was written; choose another place, or replace it with --overwrite (overwrite=True)
    """  # noqa: E501
    target, sources = Path(target), _as_paths(source)
    made_from = _identities(sources)
    _check(target, sources, made_from, overwrite)
    with atomic_path(target.resolve() if target.is_symlink() else target) as temporary:
        yield temporary
        earlier = _check(target, sources, made_from, overwrite)  # Writing may have taken long.
        # Both versions are noted first, so that a process killed here leaves a known file.
        _note(target, earlier | {_digest(temporary): made_from})


def check_output(target: PathLike, *, source: Sources = (), overwrite: bool = False) -> None:
    r"""Raises what :func:`output_path` would raise, so that no long work is done in vain.

    Example:
        >>> from pathlib import Path
        >>> from pyg_spectral.io import check_output
        >>> Path("scan.ply").touch()
        >>> check_output("scan.ply", source="scan.ply", overwrite=True)
        Traceback (most recent call last):
        ValueError: scan.ply: writing here would overwrite an input; choose another place
    """
    target, sources = Path(target), _as_paths(source)
    if target.resolve().exists():
        _check(target, sources, [] if overwrite else _identities(sources), overwrite)


def was_written(target: Path) -> bool:
    """Whether a result was ever written to this place."""
    return _record(target).exists()


def _as_paths(source: Sources) -> list[Path]:
    return [Path(source)] if isinstance(source, str | os.PathLike) else list(map(Path, source))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _identities(sources: list[Path]) -> list[str]:
    return [_digest(path) if path.is_file() else str(path.resolve()) for path in sources]


def _check(
    target: Path, sources: list[Path], made_from: list[str], overwrite: bool
) -> dict[str, list[str]]:
    """Refuses to replace what must stay. Returns the note on the earlier result, if it is one."""
    if not (real := target.resolve()).exists():
        return {}
    for path in filter(Path.exists, sources):
        lies_in = path.resolve() in (*real.parents, target.parent.resolve())
        if real.samefile(path) or (lies_in and not was_written(target)):
            raise ValueError(
                f"{target}: writing here would overwrite an input; choose another place"
            )
    if not real.is_file():
        raise ValueError(f"{target} is a folder or a device, not a file; choose another place")
    if overwrite:
        return {}
    try:
        known = json.loads(_record(target).read_bytes())
    except (OSError, ValueError):
        raise ValueError(f"{target} exists and is not an earlier result; {WAY_OUT}") from None
    if (digest := _digest(real)) not in known:
        raise ValueError(f"{target} was changed after it was written; {WAY_OUT}")
    if not set(made_from) <= set(known[digest]) or (known[digest] and not made_from):
        raise ValueError(f"{target} was made from another input, or one since changed; {WAY_OUT}")
    return {digest: known[digest]}


def _record(target: Path) -> Path:
    name = hashlib.sha256(os.fsencode(target.resolve())).hexdigest()
    return cache_root() / "outputs" / name[:2] / name[2:32]


def _note(target: Path, versions: dict[str, list[str]]) -> None:
    # Without a note the result is merely kept from being replaced, which is the safe side.
    with suppress(OSError), atomic_path(_record(target)) as temporary:
        temporary.write_text(json.dumps(versions))
