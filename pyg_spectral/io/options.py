"""What the caller states about a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Columns = str | Sequence[str] | Mapping[str, str | None]


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of :func:`~pyg_spectral.io.read`."""

    features: str | Sequence[str] | None = None
    columns: Columns | None = None
    intrinsics: tuple[float, float, float, float] | None = None
    depth_scale: float | None = None

    @property
    def feature_names(self) -> list[str]:
        return [self.features] if isinstance(self.features, str) else list(self.features or ())

    @property
    def column_names(self) -> list[str]:
        """The names for a table's columns, in order."""
        if isinstance(self.columns, str):
            return self.columns.replace(",", " ").split()
        return [] if isinstance(self.columns, Mapping) else list(self.columns or ())

    @property
    def meanings(self) -> Mapping[str, str | None]:
        """New names for columns that the file names itself."""
        return self.columns if isinstance(self.columns, Mapping) else {}
