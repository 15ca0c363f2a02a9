"""STS-Mixer on dense videos ``[batch, frames, points, channels]``."""

import torch
import torch.nn.functional as F

from oracles.common import edge_counts, feature_propagation, layer_norm, linear, point_mlp
from oracles.operators import ball, farthest_points, nearest, take


def _phi(embedding, x):
    return linear(embedding, x) if hasattr(embedding, "weight") else point_mlp(embedding, x)


def p4d_conv(layer, x, pos, anchors, frames):
    """Features ``[B, A, M, C]`` of the anchors ``[B, A, M, 3]`` of the given ``A`` frames.

    Batch norm sees each point's features once, and the balls of all frame pairs together.
    """
    shifts = torch.arange(layer.kernel_size) - layer.kernel_size // 2
    searched = (frames[:, None] + shifts).clamp(0, pos.size(1) - 1)
    points = pos[:, searched].flatten(0, 2)
    centres = anchors[:, :, None].expand(-1, -1, len(shifts), -1, -1).flatten(0, 2)
    index, found = ball(centres, points, layer.radius, layer.max_neighbors)
    offset = take(points, index) - centres[:, :, None]
    tau = shifts.repeat(len(points) // len(shifts)).view(-1, 1, 1, 1).expand(*index.shape, 1)
    offset = torch.cat([offset, tau], dim=3)
    kept = ... if layer.mlp is None else found
    hidden = _phi(layer.embed_offset, offset[kept])
    if x is not None:
        features = _phi(layer.embed_features, x)[:, searched].flatten(0, 2)
        hidden = hidden + take(features, index)[kept]
    if layer.mlp is not None:
        hidden = point_mlp(layer.mlp, hidden)
        hidden = hidden.new_zeros(*found.shape, hidden.size(1)).index_put((found,), hidden)
    pooled = hidden.masked_fill(~found[..., None], -torch.inf).max(dim=2).values
    pooled = pooled.unflatten(0, (len(pos), *searched.shape))
    if layer.temporal_aggr == "max":
        return pooled.max(dim=2).values
    return pooled.masked_fill(pooled.isneginf(), 0).sum(dim=2)


def p4d_on_graph(layer, x, edge_index, pos, time=None):
    source, target = edge_index
    tau = torch.zeros_like(source) if time is None else time[source] - time[target]
    hidden = _phi(layer.embed_offset, torch.cat([pos[source] - pos[target], tau[:, None]], dim=1))
    if x is not None:
        hidden = hidden + _phi(layer.embed_features, x)[source]
    if layer.mlp is not None:
        hidden = point_mlp(layer.mlp, hidden)
    pool, rows = tau if layer.temporal_aggr == "sum" else 0 * tau, []
    for node in range(len(pos)):
        own = target == node
        maxima = (hidden[own & (pool == p)].amax(dim=0) for p in pool[own].unique())
        rows.append(sum(maxima, hidden.new_zeros(hidden.size(1))))
    return torch.stack(rows)


def bands(pos, k, cuts):
    """Bands ``[F, N, bands, 3]`` of connected frames ``[F, N, 3]``. Ties go to the lower."""
    links = pos.new_zeros(*pos.shape[:2], pos.size(1)).scatter_(2, nearest(pos, pos, k), 1)
    links = links.maximum(links.mT)
    values, vectors = torch.linalg.eigh(torch.diag_embed(links.sum(dim=2)) - links)
    ends = values[:, [min(cut, pos.size(1)) - 1 for cut in cuts]]
    band = (values[..., None] > ends[:, None] + 300 * torch.finfo(pos.dtype).eps).sum(dim=2)
    spectrum = vectors.mT @ pos
    lower = [vectors @ (spectrum * (band == b)[..., None]) for b in range(len(cuts))]
    return torch.stack([*lower, pos - sum(lower)], dim=2)


def st_attention(layer, x, pos, links=None):
    """Attention over ``[B, N, C]``, through the ``[B, N, N, 3]`` displacements."""
    query, key, value = linear(layer.lin_qkv, x).unflatten(2, (3, layer.heads, -1)).unbind(2)
    scores = torch.einsum("bihd,bjhd->bhij", query * query.size(3) ** -0.5, key)
    weight = scores.softmax(dim=3)
    if links is not None:
        weight = F.normalize(weight * links, p=1, dim=3, eps=1e-30)
    displacement = torch.einsum("bhij,bijd->bihd", weight, pos[:, None] - pos[:, :, None])
    out = torch.einsum("bhij,bjhd->bihd", weight, value)
    out = out + F.linear(displacement, layer.lin_pos.weight[:, : pos.size(2)])
    return F.gelu(linear(layer.lin_out, out.flatten(2)))


def st_attention_on_graph(layer, x, edge_index, pos):
    return st_attention(layer, x[None], pos[None], edge_counts(edge_index, len(x)))[0]


def frequency_aware_attention(layer, x, pos_bands):
    out = []
    for band, features in enumerate(x.chunk(pos_bands.size(2), dim=2)):
        own = band if len(layer.attentions) > 1 else 0
        normed = layer_norm(layer.norms[own], features)
        out.append(features + st_attention(layer.attentions[own], normed, pos_bands[:, :, band]))
    return torch.cat(out, dim=2)


def frequency_mixing_mlp(layer, x):
    parts = x.split(layer.lin_in.weight.size(1), dim=-1)
    hidden = (F.gelu(linear(layer.lin_in, layer_norm(layer.norm, part))) for part in parts)
    return x + torch.cat([linear(layer.lin_out, part) for part in hidden], dim=-1)


def sts_block(block, x, pos_bands):
    return frequency_mixing_mlp(block.mlp, frequency_aware_attention(block.attention, x, pos_bands))


def sts_encoder(encoder, x, anchors):
    """Tokens ``[B, T * M, bands * C]`` from features ``[B, T, M, C]``."""
    if encoder.spectral:
        split = bands(anchors.flatten(0, 1), encoder.k, encoder.cuts)[:, :, list(encoder.bands)]
    else:
        split = torch.stack([anchors.flatten(0, 1)] * len(encoder.bands), dim=2)
    split = split.reshape(len(x), -1, *split.shape[2:])
    x = x.flatten(1, 2).repeat(1, 1, split.size(2))
    for block in encoder.blocks:
        x = sts_block(block, x, split)
    return x


def _anchors(pos, count):
    frames = pos.flatten(0, 1)
    return take(frames, farthest_points(frames, count)).unflatten(0, pos.shape[:2])


def sts_classifier(model, pos, x=None):
    """Logits ``[B, classes]`` of videos ``[B, T, N, 3]``."""
    frames = torch.arange(0, pos.size(1), model.temporal_stride)
    anchors = _anchors(pos[:, frames], model.num_anchors)
    tokens = sts_encoder(model.encoder, p4d_conv(model.conv, x, pos, anchors, frames), anchors)
    norm, hidden, _, out = model.head
    return linear(out, F.gelu(linear(hidden, layer_norm(norm, tokens.amax(dim=1)))))


def sts_segmenter(model, pos, x=None):
    """Logits ``[B, T, N, classes]``."""
    finer, frames, videos = [], torch.arange(pos.size(1)), pos.shape[:2]
    for conv, stride in zip(model.down, model.strides, strict=True):
        finer.append((None if x is None else x.flatten(0, 1), pos.flatten(0, 1)))
        anchors = _anchors(pos, pos.size(2) // stride)
        x, pos = p4d_conv(conv, x, pos, anchors, frames), anchors
    x = linear(model.lin_out, sts_encoder(model.encoder, linear(model.lin_in, x), pos))
    pos = pos.flatten(0, 1)
    x = x.view(*pos.shape[:2], -1)
    for layer, (skip, fine) in zip(model.up, reversed(finer), strict=True):
        x, pos = feature_propagation(layer, x, pos, skip, fine), fine
    return linear(model.head, x).unflatten(0, videos)
