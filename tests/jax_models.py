"""One small ViT, in JAX and in PyTorch, with the same weights."""

import jax
import jax.numpy as jnp
import torch
from support import normal
from torch.nn import functional as f


def vit_weights(layers, width, hidden, patch):
    def linear(name, *shape):
        seed = sum(name.encode())
        return {
            "w": normal(*shape, seed=seed, scale=shape[-2] ** -0.5),
            "b": normal(*shape[:-2], shape[-1], seed=seed, scale=0.1),
        }

    def norm(seed):
        return {
            "w": 1 + normal(layers, width, seed=seed, scale=0.1),
            "b": normal(layers, width, seed=seed + 1, scale=0.1),
        }

    sizes = dict.fromkeys("qkvo", (width, width)) | {"up": (width, hidden), "down": (hidden, width)}
    stacks = {name: linear(name, layers, *shape) for name, shape in sizes.items()}
    return {
        "embed": linear("embed", patch, width),
        "layers": stacks | {"n1": norm(1), "n2": norm(3)},
        "head": linear("head", width, 10),
    }


def jax_vit(heads, scanned):
    def dense(p, x):
        return x @ p["w"] + p["b"]

    def norm(p, x):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * p["w"] + p[
            "b"
        ]

    def layer(x, p):
        y = norm(p["n1"], x)
        q, k, v = (dense(p[name], y).reshape(*x.shape[:2], heads, -1) for name in "qkv")
        shares = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5)
        x = x + dense(p["o"], jnp.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape))
        return x + dense(p["down"], jax.nn.gelu(dense(p["up"], norm(p["n2"], x)), approximate=False)), None

    def vit(weights, patches):
        x, stacks = dense(weights["embed"], patches), weights["layers"]
        if scanned:
            x = jax.lax.scan(layer, x, stacks)[0]
        for i in range(0 if scanned else len(stacks["q"]["w"])):
            x = layer(x, jax.tree.map(lambda stack, i=i: stack[i], stacks))[0]
        return dense(weights["head"], x.mean(1))

    return vit


class TorchViT(torch.nn.Module):
    def __init__(self, weights, heads):
        super().__init__()
        self.weights, self.heads = jax.tree.map(torch.tensor, weights), heads

    def forward(self, patches):
        def dense(p, x):
            return f.linear(x, p["w"].T, p["b"])

        x, stacks = dense(self.weights["embed"], patches), self.weights["layers"]
        for i in range(len(stacks["q"]["w"])):
            p = {name: {key: stack[i] for key, stack in pair.items()} for name, pair in stacks.items()}
            y = f.layer_norm(x, x.shape[-1:], p["n1"]["w"], p["n1"]["b"])
            q, k, v = (dense(p[name], y).unflatten(-1, (self.heads, -1)).transpose(1, 2) for name in "qkv")
            x = x + dense(p["o"], f.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
            x = x + dense(
                p["down"], f.gelu(dense(p["up"], f.layer_norm(x, x.shape[-1:], p["n2"]["w"], p["n2"]["b"])))
            )
        return dense(self.weights["head"], x.mean(1))
