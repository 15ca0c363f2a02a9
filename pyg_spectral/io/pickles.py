"""Unpickling that runs none of a file's code."""

import pickle
from collections import OrderedDict
from typing import IO, Any

import numpy as np

_ARRAY = np.empty(0)
_NUMPY = {
    # The array's state sets its shape and contents, so the class itself is never handed out.
    ("multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("multiarray", "scalar"): np.float64().__reduce__()[0],
    ("numeric", "_frombuffer"): _ARRAY.__reduce_ex__(5)[0],
}
_ADMITTED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): np.dtype,
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # Bytes, before protocol 3.
    **{
        (f"numpy.{core}.{module}", name): value
        for core in ("core", "_core")
        for (module, name), value in _NUMPY.items()
    },
    **{
        (module, name): value
        for module in ("builtins", "__builtin__")
        for name, value in [
            ("set", set),
            ("frozenset", frozenset),
            ("complex", complex),
            ("bytes", lambda: b""),
        ]
    },
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ADMITTED:
            raise ValueError(
                f"the pickle needs {module}.{name}; only arrays and plain containers are admitted"
            )
        return _ADMITTED[module, name]


def load_restricted_pickle(file_object: IO[bytes]) -> Any:
    """Loads the next pickle of NumPy arrays, scalars and plain containers, Python 2's too.

    Raises:
        ValueError: If the pickle holds anything else, or is damaged.

    Example:
        >>> import io, pickle
        >>> from pyg_spectral.io import load_restricted_pickle
        >>> load_restricted_pickle(io.BytesIO(pickle.dumps({"labels": [3, 1]})))
        {'labels': [3, 1]}
    """
    try:
        return _Unpickler(file_object, encoding="latin1").load()
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, LookupError) as error:
        raise ValueError(f"truncated, damaged or not a pickle ({error})") from error
