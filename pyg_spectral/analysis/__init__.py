"""Spectra, probes and the papers' studies. Each study returns its numbers and a figure."""

from pyg_spectral.analysis.confusion import class_confusion
from pyg_spectral.analysis.curves import training_curves
from pyg_spectral.analysis.embedding import feature_tsne
from pyg_spectral.analysis.inputs import model_inputs, spread_over_classes
from pyg_spectral.analysis.layers import layer_evolution
from pyg_spectral.analysis.maps import point_maps
from pyg_spectral.analysis.masking import masking_accuracy
from pyg_spectral.analysis.measures import effective_rank, high_frequency_energy, node_energy
from pyg_spectral.analysis.points import draw_points
from pyg_spectral.analysis.probes import probe
from pyg_spectral.analysis.report import analyze
from pyg_spectral.analysis.segmentation import compare_segmentation
from pyg_spectral.analysis.spectrum import save_spectrum, spectrum
from pyg_spectral.analysis.surface import surface_spectrum
from pyg_spectral.analysis.timeline import draw_timelines

__all__ = [
    "analyze",
    "class_confusion",
    "compare_segmentation",
    "draw_points",
    "draw_timelines",
    "effective_rank",
    "feature_tsne",
    "high_frequency_energy",
    "layer_evolution",
    "masking_accuracy",
    "model_inputs",
    "node_energy",
    "point_maps",
    "probe",
    "save_spectrum",
    "spectrum",
    "spread_over_classes",
    "surface_spectrum",
    "training_curves",
]
