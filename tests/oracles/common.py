"""Standard layers applied to the last axis, from a module's parameters."""

import torch
import torch.nn.functional as F

from oracles.operators import interpolate


def linear(layer, x):
    return F.linear(x, layer.weight, layer.bias)


def layer_norm(layer, x):
    return F.layer_norm(x, x.shape[-1:], layer.weight, layer.bias)


def norm_relu(layer, x):
    state = layer.running_mean, layer.running_var, layer.weight, layer.bias, layer.training
    return F.relu(F.batch_norm(x.flatten(0, -2), *state)).view(x.shape)


def point_mlp(mlp, x):
    layers = list(mlp)
    for lin, norm, (_, dropout) in zip(layers[::3], layers[1::3], layers[2::3], strict=True):
        x = F.dropout(norm_relu(norm, linear(lin, x)), dropout.p, dropout.training)
    return x


def feature_propagation(layer, x, pos, skip, fine_pos):
    joined, weight = interpolate(x, pos, fine_pos, power=layer.power), layer.lin_coarse.weight
    if skip is not None:
        joined = torch.cat([joined, skip], dim=2)
        weight = torch.cat([weight, layer.lin_skip.weight], dim=1)
    return point_mlp(layer.mlp, norm_relu(layer.norm, F.linear(joined, weight)))


def edge_counts(edge_index, nodes):
    """How many edges each target (row) receives from each source (column)."""
    source, target = edge_index
    return (target * nodes + source).bincount(minlength=nodes * nodes).view(nodes, nodes)
