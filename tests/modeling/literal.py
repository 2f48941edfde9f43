"""ETDC's equations as printed, one vector at a time. Only the weights come from the model."""

import math

import torch


def dot_product_attention(q, keys, values):
    """Eq. 3"""
    exps = [torch.exp(k @ q / math.sqrt(len(q))) for k in keys]
    return sum(v * e / sum(exps) for v, e in zip(values, exps, strict=True))


def multi_head(module, q, memory):
    """Eq. 2"""
    weights, biases = module.qkv.weight.chunk(3), module.qkv.bias.chunk(3)
    d = len(q) // module.heads
    heads = []
    for j in range(module.heads):
        (w_q, w_k, w_v), (b_q, b_k, b_v) = (
            [part[j * d : (j + 1) * d] for part in parts] for parts in (weights, biases)
        )
        keys, values = [w_k @ m + b_k for m in memory], [w_v @ m + b_v for m in memory]
        heads.append(dot_product_attention(w_q @ q + b_q, keys, values))
    return module.out.weight @ torch.cat(heads) + module.out.bias


def phi(module, a, b):
    x = a + b
    normal = (x - x.mean()) / torch.sqrt(((x - x.mean()) ** 2).mean() + 1e-5)
    return normal * module.norm.weight + module.norm.bias


def feed_forward(layer, omega):
    first, _, second = layer.feedforward
    pf = second.weight @ (first.weight @ omega + first.bias).clamp(min=0) + second.bias
    return phi(layer.after_feedforward, pf, omega)


def position(t, width):
    angles = [t / 10000 ** (2 * (i // 2) / width) for i in range(width)]
    return torch.tensor([math.cos(a) if i % 2 else math.sin(a) for i, a in enumerate(angles)])


def encode(encoder, tokens):
    """Eq. 1 for one region: every layer's output."""
    outputs = []
    for layer in encoder.layers:
        omega = [
            phi(layer.after_attention, multi_head(layer.attention, f, tokens), f) for f in tokens
        ]
        tokens = [feed_forward(layer, o) for o in omega]
        outputs.append(tokens)
    return outputs


def decode(decoder, captions, encoded):
    """Eq. 4, 6 and 7 for the regions of one image: p(next word) by region and position."""
    w_v = decoder.embedding.weight[: len(decoder.embedding.vocabulary)]
    width = w_v.shape[1]
    s = [[w_v[w] * width**0.5 + position(t, width) for t, w in enumerate(c)] for c in captions]
    for index, layer in enumerate(decoder.layers):
        delta = [
            [
                phi(
                    layer.after_self_attention, multi_head(layer.self_attention, x, row[: t + 1]), x
                )
                for t, x in enumerate(row)
            ]
            for row in s
        ]
        s = []
        for region, row in enumerate(delta):
            s.append([])
            for t, y in enumerate(row):
                if layer.tcm is not None:
                    same_position = [other[t] for other in delta]
                    y = phi(layer.after_tcm, multi_head(layer.tcm.attention, y, same_position), y)
                seen = multi_head(layer.cross_attention, y, encoded[region][index])
                s[-1].append(feed_forward(layer, phi(layer.after_cross_attention, seen, y)))
    return torch.stack([torch.stack([(w_v @ x).softmax(0) for x in row]) for row in s])
