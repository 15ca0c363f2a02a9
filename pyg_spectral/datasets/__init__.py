"""Data sets of point clouds and point videos. :func:`open_dataset` picks one from a folder."""

from pyg_spectral.datasets.base import PointDataset
from pyg_spectral.datasets.few_shot import ModelNetFewShot, few_shot_episode
from pyg_spectral.datasets.files import FileDataset
from pyg_spectral.datasets.folder import FolderDataset
from pyg_spectral.datasets.identity import point_digest
from pyg_spectral.datasets.manifest import ManifestDataset
from pyg_spectral.datasets.merging import merge_classes
from pyg_spectral.datasets.modelnet import ModelNet
from pyg_spectral.datasets.msr_action3d import MSRAction3D
from pyg_spectral.datasets.opening import open_dataset
from pyg_spectral.datasets.procedural import ProceduralActions, ProceduralDataset, ProceduralShapes
from pyg_spectral.datasets.s3dis import S3DIS
from pyg_spectral.datasets.scanobjectnn import ScanObjectNN
from pyg_spectral.datasets.shapenet55 import ShapeNet55
from pyg_spectral.datasets.shapenet_part import ShapeNetPart
from pyg_spectral.datasets.synthia4d import Synthia4D

__all__ = [
    "S3DIS",
    "FileDataset",
    "FolderDataset",
    "MSRAction3D",
    "ManifestDataset",
    "ModelNet",
    "ModelNetFewShot",
    "PointDataset",
    "ProceduralActions",
    "ProceduralDataset",
    "ProceduralShapes",
    "ScanObjectNN",
    "ShapeNet55",
    "ShapeNetPart",
    "Synthia4D",
    "few_shot_episode",
    "merge_classes",
    "open_dataset",
    "point_digest",
]
