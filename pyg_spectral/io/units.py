"""The unit of length that a coordinate system states."""

from contextlib import suppress

# GeoTIFF's keys.
_PROJECTION, _LINEAR_UNIT, _VERTICAL_SYSTEM, _VERTICAL_UNIT = 3072, 3076, 4096, 4099


def _of_system(definition: str | int) -> tuple[float | None, float | None]:
    """The metres in a horizontal and in a vertical unit, where the system has them."""
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    with suppress(CRSError):
        system = CRS.from_user_input(definition)
        across = up = None
        for axis in system.axis_info:
            if axis.direction == "up":
                up = axis.unit_conversion_factor
            elif not system.is_geographic:
                across = axis.unit_conversion_factor
        return across, up
    return None, None


def _of_unit(code: int | None) -> float | None:
    from pyproj.database import get_units_map

    units = get_units_map("EPSG", "linear").values() if code else ()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), None)


def metres_per_unit(wkt: str, geo_keys: dict[int, int]) -> tuple[float, float]:
    """Horizontally and vertically. Heights with no unit of their own have the horizontal one."""
    stated = [_of_system(wkt)] if wkt else []
    if geo_keys:
        stated.append(
            (_of_unit(geo_keys.get(_LINEAR_UNIT)), _of_unit(geo_keys.get(_VERTICAL_UNIT)))
        )
        stated += [
            _of_system(geo_keys[k]) for k in (_PROJECTION, _VERTICAL_SYSTEM) if k in geo_keys
        ]
    across = next((across for across, _ in stated if across), 1.0)
    return across, next((up for _, up in stated if up), across)
