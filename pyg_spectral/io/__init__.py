"""Users' files to and from :class:`~torch_geometric.data.Data`."""

from pyg_spectral.io.folders import Folder, scan_folder
from pyg_spectral.io.paths import SUFFIXES, atomic_path, is_point_file, natural_key
from pyg_spectral.io.pickles import load_restricted_pickle
from pyg_spectral.io.reader import read
from pyg_spectral.io.sampling import sample_mesh
from pyg_spectral.io.writer import write_labels

__all__ = [
    "SUFFIXES",
    "Folder",
    "atomic_path",
    "is_point_file",
    "load_restricted_pickle",
    "natural_key",
    "read",
    "sample_mesh",
    "scan_folder",
    "write_labels",
]
