"""Users' files to and from :class:`~torch_geometric.data.Data`."""

from pyg_spectral.io.arrays import is_scene_folder
from pyg_spectral.io.atomic import atomic_path
from pyg_spectral.io.folders import Folder, scan_folder
from pyg_spectral.io.outputs import check_output, output_path
from pyg_spectral.io.paths import SUFFIXES, cache_root, is_point_file, natural_key
from pyg_spectral.io.pickles import load_restricted_pickle
from pyg_spectral.io.reader import read, source_files
from pyg_spectral.io.writer import check_label_output, label_field, write_labels
from pyg_spectral.meshes import sample_mesh

__all__ = [
    "SUFFIXES",
    "Folder",
    "atomic_path",
    "cache_root",
    "check_label_output",
    "check_output",
    "is_point_file",
    "is_scene_folder",
    "label_field",
    "load_restricted_pickle",
    "natural_key",
    "output_path",
    "read",
    "sample_mesh",
    "scan_folder",
    "source_files",
    "write_labels",
]
