"""Graph networks, a recommender and a retriever, as people write them, each with seeded inputs."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as f


def mlp(*widths):
    return nn.Sequential(*(x for a, b in pairwise(widths) for x in (nn.Linear(a, b), nn.ReLU())))[:-1]


def segment_sum(rows, index, count):
    index = index.view(-1, *[1] * (rows.ndim - 1)).expand_as(rows)
    return rows.new_zeros(count, *rows.shape[1:]).scatter_add_(0, index, rows)


def with_self_loops(edges, count):
    """One on each node, as PyTorch Geometric makes them: it first drops those that are there."""
    return torch.cat([edges[:, edges[0] != edges[1]], torch.arange(count).repeat(2, 1)], 1)


class MessagePassing(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.messages = nn.ModuleList(mlp(2 * width, width, width) for _ in range(3))
        self.updates = nn.ModuleList(mlp(2 * width, width, width) for _ in range(3))

    def forward(self, x, edges):
        sources, targets = edges
        for message, update in zip(self.messages, self.updates, strict=True):
            received = torch.zeros_like(x).index_add_(
                0, targets, message(torch.cat([x[sources], x[targets]], 1))
            )
            x = x + update(torch.cat([x, received], 1))
        return x


class Convolution(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x, edges):
        sources, targets = with_self_loops(edges, len(x))
        scale = segment_sum(torch.ones(targets.shape[0]), targets, len(x)).pow(-0.5)
        return segment_sum(
            (scale[sources] * scale[targets])[:, None] * self.linear(x)[sources], targets, len(x)
        )


class Attention(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.vectors = nn.Parameter(torch.randn(2, heads, width // heads) / 2)

    def forward(self, x, edges):
        sources, targets = with_self_loops(edges, len(x))
        x = self.linear(x).view(len(x), *self.vectors.shape[1:])
        scores = f.leaky_relu(
            (x * self.vectors[0]).sum(-1)[sources] + (x * self.vectors[1]).sum(-1)[targets], 0.2
        )
        peaks = torch.full(x.shape[:2], -torch.inf).scatter_reduce(
            0, targets[:, None].expand_as(scores), scores, "amax"
        )
        terms = (scores - peaks[targets]).exp()
        shares = terms / (segment_sum(terms, targets, len(x))[targets] + 1e-16)
        return segment_sum(shares[..., None] * x[sources], targets, len(x)).flatten(1)


class Sage(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(2 * width, width)

    def forward(self, x, edges):
        degrees = torch.bincount(edges[1], minlength=len(x)).clamp(min=1)
        means = torch.zeros_like(x).index_put_((edges[1],), x[edges[0]], accumulate=True) / degrees[:, None]
        return f.normalize(self.linear(torch.cat([x, means], 1)))


def graph_inputs(nodes, edges, width):
    """A quarter of the edges occur twice, and some are loops."""
    pairs = torch.randint(nodes, (2, edges - edges // 4))
    return torch.randn(nodes, width), torch.cat([pairs, pairs[:, : edges // 4]], 1)


class Recommender(nn.Module):
    """DLRM."""

    def __init__(self, tables, rows, width):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, width, mode="sum") for _ in range(tables))
        self.bottom, self.top = mlp(13, 64, width), mlp(width + tables * (tables + 1) // 2, 64, 1)

    def forward(self, dense, items, offsets):
        x = self.bottom(dense)
        features = torch.stack([x, *(bag(items[i], offsets[i]) for i, bag in enumerate(self.bags))], 1)
        rows, columns = torch.tril_indices(features.shape[1], features.shape[1], -1)
        return self.top(torch.cat([x, (features @ features.mT)[:, rows, columns] / 8], 1)).sigmoid()


def bag_inputs(tables, rows, batch, items):
    offsets = f.pad(torch.randint(items + 1, (tables, batch - 1)).sort().values, (1, 0))
    return torch.randn(batch, 13), torch.randint(rows, (tables, items)), offsets


class Retriever(nn.Module):
    """A tower for the queries, and the other tower's vectors."""

    def __init__(self, vectors, width):
        super().__init__()
        self.tower = mlp(width, width, width)
        self.register_buffer("vectors", f.normalize(torch.randn(vectors, width)))

    def forward(self, queries):
        return tuple((f.normalize(self.tower(queries)) @ self.vectors.T).topk(10))
