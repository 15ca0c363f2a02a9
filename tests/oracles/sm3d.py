"""SM3D on dense batches ``[batch, points, channels]``."""

import torch
import torch.nn.functional as F

from oracles.common import (
    edge_counts,
    feature_propagation,
    layer_norm,
    linear,
    norm_relu,
    point_mlp,
)
from oracles.operators import distances, farthest_points, interpolate, nearest, stepwise_scan, take
from oracles.spectra import components

FLOOR = 1e-6


def patches_of(layer, pos, x=None):
    centres = take(pos, farthest_points(pos, layer.num_patches))
    index = nearest(centres, pos, layer.patch_size)
    patches = take(pos, index) - centres[:, :, None]
    return (patches if x is None else torch.cat([patches, take(x, index)], dim=3)), centres


def embed(layer, patches):
    local = linear(layer.lin_point, point_mlp(layer.point_mlp, patches))
    joined = torch.cat([local.amax(dim=2, keepdim=True).expand_as(local), local], dim=3)
    return linear(layer.lin_out, norm_relu(layer.norm, linear(layer.lin_joint, joined))).amax(dim=2)


def _standardize(x):
    return x / (x.square().mean(dim=(-2, -1), keepdim=True).clamp(min=FLOOR**2).sqrt() + 1e-5)


def _local_geometry(layer, pos):
    """The operator and the edge lengths of neighbourhoods ``[..., K, D]``, centre first."""
    eye = torch.eye(pos.size(-2), dtype=pos.dtype)
    weight = (1 - eye).expand(*pos.shape[:-1], -1)
    if layer.weighting == "gaussian":
        d = distances(pos, pos).clamp(min=FLOOR) * (1 - eye)
        sigma = d.mean(dim=(-2, -1), keepdim=True).clamp(min=FLOOR)
        weight = weight * torch.exp(-d.square() / (2 * sigma.square()))
    degree = weight.sum(dim=-1, keepdim=True).clamp(min=FLOOR)
    operators = {
        "laplacian": eye - weight / (degree * degree.mT).sqrt(),
        "lowpass": weight / degree,
        "identity": eye,
        None: None,
    }
    offset = pos - pos[..., :1, :]
    offset = _standardize(offset) if layer.normalize else offset
    return operators[layer.operator], offset.norm(dim=-1, keepdim=True)


def _compensate(layer, x, operator, length):
    """Eq. 6 to 12 for neighbourhoods ``[..., K, C]``, centre first."""
    centre = x[..., :1, :].expand_as(x)
    if layer.normalize:
        features = torch.cat([_standardize(x - centre), centre], dim=-1) * layer.gamma + layer.beta
    else:
        features = torch.cat([x - centre, centre], dim=-1)
    if operator is not None:
        high = operator @ features
        gated = torch.sigmoid(layer.gate_weight * high + layer.gate_bias)
        gated = gated * high if layer.gate == "product" else gated
        features = features + layer.alpha * torch.exp(-length / (layer.sigma.abs() + 1e-5)) * gated
    pooled = (features.softmax(dim=-2) * features).sum(dim=-2)
    return F.silu(linear(layer.lin, layer_norm(layer.norm, pooled)))


def gsc_geometry(layer, pos):
    index = nearest(pos, pos, layer.k)
    return index, *_local_geometry(layer, take(pos, index))


def gsc(layer, x, pos, geometry=None):
    index, *local = geometry or gsc_geometry(layer, pos)
    return _compensate(layer, take(x, index), *local)


def gsc_on_graph(layer, x, edge_index, pos):
    source, target = edge_index
    rows = []
    for node in range(len(x)):
        members = [node, *source[(target == node) & (source != node)].tolist()]
        rows.append(_compensate(layer, x[members], *_local_geometry(layer, pos[members])))
    return torch.stack(rows)


def spectral_gate(layer, x):
    groups = x.unflatten(-1, (-1, layer.squeeze.weight.size(1)))
    hidden = F.silu(layer_norm(layer.norm, linear(layer.squeeze, groups)))
    return torch.sigmoid(linear(layer.expand, hidden)).flatten(-2)


def random_walk(pos, links):
    d = distances(pos, pos).clamp(min=FLOOR)
    sigma = (d * links).sum(dim=2, keepdim=True) / links.sum(dim=2, keepdim=True).clamp(min=1)
    weight = links * torch.exp(-d.square() / (2 * sigma.clamp(min=FLOOR).square()))
    return weight / weight.sum(dim=2, keepdim=True).clamp(min=FLOOR)


@torch.no_grad()
def eigenvectors(pos, links=None):
    """The basis of SCR-L, signed by the sum of cubes. It presumes that no eigenvalue repeats."""
    eye = torch.eye(pos.size(1), dtype=torch.float64)
    d = distances(pos.double(), pos.double()).clamp(min=FLOOR) * (1 - eye)
    linked = eye == 0 if links is None else links > 0
    eta = torch.where(linked, d, torch.inf).amin(dim=2, keepdim=True)
    weight = torch.where(linked | (eye == 1), 1 / (d / eta + eye), 0)
    weight = (weight + weight.mT) / 2
    degree = weight.sum(dim=2, keepdim=True)
    vectors = torch.linalg.eigh(eye - weight / (degree * degree.mT).sqrt()).eigenvectors
    return (vectors * vectors.pow(3).sum(dim=1, keepdim=True).sign()).to(pos.dtype)


def scr_geometry(layer, pos, links=None):
    """The random walk, and the basis if the layer has one."""
    walk = basis = None
    if hasattr(layer, "basis"):
        basis = eigenvectors(pos, links)
        basis = basis[:, :, : max(1, pos.size(1) // 3)] if layer.basis == "low" else basis
    if basis is None or layer.spatial == "graph":
        if links is None:
            others = nearest(pos, pos, layer.k + 1)[:, :, 1:]
            links = pos.new_zeros(*pos.shape[:2], pos.size(1)).scatter_(2, others, 1)
        walk = random_walk(pos, links)
    return walk, basis


def learned_filter(response, x, walk, basis):
    if basis is not None:
        octaves = [min(5, rank.bit_length()) for rank in range(basis.size(2))]
        return torch.einsum("bnf,fc,bmf,bmc->bnc", basis, response[octaves], basis, x)
    centred = x - x.mean(dim=1, keepdim=True)
    return sum(gain * (walk.matrix_power(power) @ centred) for power, gain in enumerate(response))


def scr(layer, x, pos, geometry=None):
    """Eq. 13 to 21, for either variant."""
    walk, basis = geometry or scr_geometry(layer, pos)

    def gate(signal):
        return spectral_gate(layer.gate, signal) if layer.sgnet else signal

    local = x
    if layer.spatial == "sequence":
        weight = layer.conv.weight
        groups = weight.size(0) // weight.size(1)
        local = F.conv1d(x.mT, weight, layer.conv.bias, padding=1, groups=groups).mT
    elif layer.spatial == "graph":
        local = layer.mix[0] * x + layer.mix[1] * (walk @ x) + layer.mix[2]
    if layer.shuffle:
        local = local.unflatten(2, (-1, layer.group_size)).mT.flatten(2)

    if not layer.spectral:
        anchor = 1
    elif layer.learned_filter:
        anchor = 2 * torch.sigmoid(learned_filter(layer.response, x, walk, basis) - layer.threshold)
    elif basis is not None:
        anchor = basis @ gate(basis.mT @ x)
    else:
        centred = x - x.mean(dim=1, keepdim=True)
        once = walk @ centred
        bands = centred - once, -once, 2 * (walk @ once) + once - centred
        shares = layer.band_logits.softmax(dim=0)
        anchor = sum(share * gate(band) for share, band in zip(shares, bands, strict=True))
    return layer_norm(layer.norm, local * anchor + x)


def scr_on_graph(layer, x, edge_index, pos):
    links, out = edge_counts(edge_index, len(x)).fill_diagonal_(0), torch.zeros_like(x)
    for nodes in components(links):
        geometry = scr_geometry(layer, pos[None, nodes], links[nodes][None, :, nodes])
        out = out.index_put((nodes,), scr(layer, x[None, nodes], None, geometry)[0])
    return out


def _branch(ssm, x):
    taps, state = ssm.conv.weight.size(2), ssm.log_rates.size(1)
    padded = F.pad(x.mT, ((taps - 1) // 2, taps // 2))
    u = F.silu(F.conv1d(padded, ssm.conv.weight, ssm.conv.bias, groups=x.size(2)))
    step, B, C = linear(ssm.lin_select, u.mT).tensor_split([-2 * state, -state], dim=2)
    delta = F.softplus(linear(ssm.lin_step, step))
    # With channels adjacent in memory, each step of the scan reads one contiguous block.
    u = u.mT.contiguous().mT
    return stepwise_scan(u, delta.mT, -ssm.log_rates.exp(), B.mT, C.mT, ssm.skip).mT


def bi_mamba(layer, tokens, refine=None):
    x, z = linear(layer.lin_x, tokens), linear(layer.lin_z, tokens)
    x = x if refine is None else refine(x)
    mixed = _branch(layer.ssm_x, x) * F.silu(z) + _branch(layer.ssm_z, z) * F.silu(x)
    return linear(layer.lin_out, mixed)


def block_geometry(block, centres):
    return (
        None if block.gsc is None else gsc_geometry(block.gsc, centres),
        None if block.scr is None else scr_geometry(block.scr, centres),
    )


def sm3d_block(block, tokens, centres, geometry=None):
    for_gsc, for_scr = geometry or block_geometry(block, centres)
    classes = tokens.size(1) - centres.size(1)

    def on_patches(equations, layer, shared, x):
        return torch.cat([x[:, :classes], equations(layer, x[:, classes:], centres, shared)], dim=1)

    def drop(branch):
        if not (block.training and block.drop_path):
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1), block.drop_path)

    if block.gsc is not None:
        normed = layer_norm(block.gsc_norm, tokens)
        tokens = tokens + drop(on_patches(gsc, block.gsc, for_gsc, normed))
    refine = None if block.scr is None else lambda x: on_patches(scr, block.scr, for_scr, x)
    return tokens + drop(bi_mamba(block.mixer, layer_norm(block.mixer_norm, tokens), refine))


def _position(mlp, centres):
    return linear(mlp[2], F.silu(linear(mlp[0], centres)))


def encode(encoder, patches, centres):
    """The tokens after each block, before the final norm."""

    def prepend(row, rows):
        return torch.cat([row.expand(len(rows), 1, -1), rows], dim=1)

    tokens = prepend(encoder.class_token, embed(encoder.patches, patches))
    position = prepend(encoder.class_position, _position(encoder.position, centres))
    geometry, outputs = block_geometry(encoder.blocks[0], centres), []
    for block in encoder.blocks:
        tokens = sm3d_block(block, tokens + position, centres, geometry)
        outputs.append(tokens)
    return outputs


def _head(head, x):
    return linear(head[1], point_mlp(head[0], x))


def sm3d_classifier(model, pos, x=None):
    """Logits ``[B, classes]`` of clouds ``[B, N, 3]``."""
    encoder = model.encoder
    tokens = layer_norm(encoder.norm, encode(encoder, *patches_of(encoder.patches, pos, x))[-1])
    pooled = tokens[:, 1:].amax(dim=1) + tokens[:, 1:].mean(dim=1)
    if model.pool is not None:
        widest = linear(model.pool.lin, tokens[:, 1:]).amax(dim=1)
        pooled = torch.cat([pooled, norm_relu(model.pool.norm, widest)], dim=1)
    return _head(model.head, torch.cat([tokens[:, 0], pooled], dim=1))


def edge_refinement(layer, x, pos, sources, source_pos):
    neighbors = take(sources, nearest(pos, source_pos, layer.k))
    query = x[:, :, None].expand_as(neighbors)
    edges = linear(layer.lin, torch.cat([neighbors - query, query], dim=3)).permute(0, 3, 1, 2)
    return F.leaky_relu(F.group_norm(edges, 4, layer.norm.weight, layer.norm.bias), 0.2).amax(3).mT


def sm3d_segmenter(model, pos, x=None, category=None):
    """Logits ``[B, N, classes]``. Twelve blocks are tapped after the 1st, 4th, 8th and 12th."""
    encoder = model.encoder
    patches, centres = patches_of(encoder.patches, pos, x)
    outputs = encode(encoder, patches, centres)
    numbers = [1, *(-(-len(outputs) * third // 3) for third in (1, 2, 3))]
    first, early, late, coarse = (layer_norm(encoder.norm, outputs[n - 1])[:, 1:] for n in numbers)
    coarse_pos = centres
    for level, tap, size in zip(model.levels, (late, early), model.level_points, strict=True):
        points = take(pos, farthest_points(pos, size))
        fine = feature_propagation(level.propagate, tap, centres, points, points)
        fine = edge_refinement(level.from_coarse, fine, points, coarse, coarse_pos)
        coarse, coarse_pos = edge_refinement(level.within, fine, points, fine, points), points
    label = pos.new_zeros(*pos.shape[:2], model.num_categories)
    if category is not None:
        label[torch.arange(len(pos)), :, category] = 1
    skip = torch.cat([interpolate(first, centres, pos), pos, label, *([] if x is None else [x])], 2)
    return _head(model.head, feature_propagation(model.to_points, coarse, coarse_pos, skip, pos))


def sm3d_autoencoder(model, pos, hidden, x=None):
    """The predicted and the true patches ``[B, M, K, 3]`` where ``hidden[B, P]`` is set."""
    encoder = model.encoder
    patches, centres = patches_of(encoder.patches, pos, x)

    def select(values, mask):
        return values[mask].unflatten(0, (len(pos), -1))

    shown, target = select(centres, ~hidden), select(patches, hidden)[..., :3]
    visible = layer_norm(encoder.norm, encode(encoder, select(patches, ~hidden), shown)[-1])[:, 1:]
    tokens = torch.cat([visible, model.mask_token.expand(*target.shape[:2], -1)], dim=1)
    position = _position(model.position, torch.cat([shown, select(centres, hidden)], dim=1))
    for block in model.decoder:
        tokens = tokens + position
        tokens = tokens + bi_mamba(block.mixer, layer_norm(block.mixer_norm, tokens))
    masked = layer_norm(model.head[0], tokens[:, shown.size(1) :])
    return linear(model.head[1], masked).view(target.shape), target
