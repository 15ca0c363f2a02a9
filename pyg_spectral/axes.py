"""Up axes. Models see their input with y up."""

from typing import Literal, get_args

Up = Literal["x", "y", "z", "-x", "-y", "-z"]
UP_AXES: tuple[str, ...] = get_args(Up)

# Rotations, as the rows of the matrices that take each axis to +y.
TO_Y_UP = {
    "y": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "-y": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "z": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "-z": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "x": ((0, -1, 0), (1, 0, 0), (0, 0, 1)),
    "-x": ((0, 1, 0), (-1, 0, 0), (0, 0, 1)),
}
