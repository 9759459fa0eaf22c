"""Multi-head attention and the transformer's encoder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import functional
from .common import Dropout, Identity, Linear
from .containers import LayerList
from .functional.activation import activation_named
from .functional.common import check_dropout
from .layer import Layer
from .norm import LayerNorm
from .param_attr import AttrLike


class Cache(NamedTuple):
    """The keys and values of earlier positions, to which each call appends its own."""

    k: Any
    v: Any


class StaticCache(NamedTuple):
    """Keys and values that are used in place of those of a call's arguments."""

    k: Any
    v: Any


class MultiHeadAttention(Layer):
    """Scaled dot-product attention with several heads, on `[batch, length, features]`.

    `attn_mask` broadcasts to `[batch, heads, queries, keys]`. One of floats is added to the
    scores, and one of bools or ints is true where attention is allowed. The result is followed by
    the attention weights with `need_weights`, and by the new cache if one is given.
    """

    Cache = Cache
    StaticCache = StaticCache

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        if num_heads < 1 or embed_dim < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim={embed_dim} cannot be split into {num_heads} equal heads")
        check_dropout(dropout)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        # Compiled code takes a float as an input, but folds the int 0 and so skips dropout.
        self.dropout, self.need_weights = dropout or 0, need_weights
        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(self.kdim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(self.vdim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def _heads(self, x: Any) -> Any:
        if x.ndim != 3:
            raise ValueError(f"attention takes [batch, length, features], not the shape {x.shape}")
        return x.reshape((*x.shape[:2], self.num_heads, self.head_dim)).transpose((0, 2, 1, 3))

    def compute_kv(self, key: Any, value: Any) -> tuple[Any, Any]:
        """The projected keys and values, each as `[batch, heads, length, head_dim]`."""
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(self, key: Any, value: Any = None, type: Any = None) -> Any:
        """An empty `Cache` for the batch of `key`, or with `value`, one that holds the two.

        With `type=MultiHeadAttention.StaticCache`, it holds their projections instead.
        """
        if type is StaticCache:
            return StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return Cache(key, value)
        shape = (key.shape[0], self.num_heads, 0, self.head_dim)
        return Cache(np.zeros_like(key, shape=shape), np.zeros_like(key, shape=shape))

    def forward(
        self,
        query: Any,
        key: Any = None,
        value: Any = None,
        attn_mask: Any = None,
        cache: Any = None,
    ) -> Any:
        """Attend from `query` to `key` and `value`, each of which is `query` by default."""
        q = self._heads(self.q_proj(query) * self.head_dim**-0.5)
        if isinstance(cache, StaticCache):
            k, v = cache
        else:
            k, v = self.compute_kv(query if key is None else key, query if value is None else value)
            if cache is not None:
                k, v = np.concatenate([cache[0], k], 2), np.concatenate([cache[1], v], 2)
                cache = Cache(k, v)
        scores = q @ k.transpose((0, 1, 3, 2))
        weights = functional.softmax(scores if attn_mask is None else _masked(scores, attn_mask))
        if self.training and self.dropout:
            weights = functional.dropout(weights, self.dropout)
        merged = (weights @ v).transpose((0, 2, 1, 3))
        result = self.out_proj(merged.reshape((*merged.shape[:2], self.embed_dim)))
        if cache is None:
            return (result, weights) if self.need_weights else result
        return (result, weights, cache) if self.need_weights else (result, cache)


def _masked(scores: Any, mask: Any) -> Any:
    if mask.dtype.kind == "f":
        return scores + mask.astype(scores.dtype, copy=False)
    # A finite penalty, so that a query which may see no key gives no NaN.
    return np.where(mask != 0, scores, -6e4 if scores.dtype == np.float16 else -1e9)


class TransformerEncoderLayer(Layer):
    """Self-attention and a two-layer perceptron, each with a residual connection and a norm.

    `weight_attr` and `bias_attr` may be pairs, for the attention and for the perceptron.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: AttrLike | Sequence[AttrLike] = None,
        bias_attr: AttrLike | Sequence[AttrLike] = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        self._config = {
            "d_model": d_model,
            "nhead": nhead,
            "dim_feedforward": dim_feedforward,
            "dropout": dropout,
            "activation": activation,
            "attn_dropout": attn_dropout,
            "act_dropout": act_dropout,
            "normalize_before": normalize_before,
            "weight_attr": weight_attr,
            "bias_attr": bias_attr,
            "layer_norm_eps": layer_norm_eps,
        }
        weights, biases = _pair(weight_attr), _pair(bias_attr)
        attn_dropout = dropout if attn_dropout is None else attn_dropout
        self.self_attn = MultiHeadAttention(
            d_model, nhead, attn_dropout, weight_attr=weights[0], bias_attr=biases[0]
        )
        self.linear1 = Linear(d_model, dim_feedforward, weights[1], biases[1])
        self.dropout = _dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[1], biases[1])
        self.norm1 = LayerNorm(d_model, layer_norm_eps)
        self.norm2 = LayerNorm(d_model, layer_norm_eps)
        self.dropout1, self.dropout2 = _dropout(dropout), _dropout(dropout)
        self.activation, self.normalize_before = activation_named(activation), normalize_before

    def gen_cache(self, src: Any) -> Any:
        """An empty cache, with which `forward` takes a sequence piece by piece."""
        return self.self_attn.gen_cache(src)

    def forward(self, src: Any, src_mask: Any = None, cache: Any = None) -> Any:
        """Encode `src`. With a `cache`, the result is followed by the new cache."""
        before = self.normalize_before
        attended = self.self_attn(self.norm1(src) if before else src, None, None, src_mask, cache)
        if cache is not None:
            attended, cache = attended
        x = src + self.dropout1(attended)
        x = x if before else self.norm1(x)
        hidden = self.activation(self.linear1(self.norm2(x) if before else x))
        x = x + self.dropout2(self.linear2(self.dropout(hidden)))
        x = x if before else self.norm2(x)
        return x if cache is None else (x, cache)


def _dropout(p: float) -> Layer:
    """A Dropout, unless it would drop nothing and only spend time on its mask."""
    return Dropout(p) if p else Identity()


def _pair(attr: Any) -> Sequence[AttrLike]:
    if not isinstance(attr, (list, tuple)):
        return attr, attr
    if len(attr) != 2:
        raise ValueError(f"give settings for the attention and the perceptron, not {len(attr)}")
    return attr


class TransformerEncoder(Layer):
    """A stack of `encoder_layer` and more like it with weights of their own, and then `norm`."""

    def __init__(self, encoder_layer: Any, num_layers: int, norm: Any = None) -> None:
        if num_layers < 1:
            raise ValueError(f"num_layers is at least 1, not {num_layers}")
        others = [type(encoder_layer)(**encoder_layer._config) for _ in range(num_layers - 1)]
        self.layers = LayerList([encoder_layer, *others])
        self.num_layers, self.norm = num_layers, norm

    def gen_cache(self, src: Any) -> list[Any]:
        """An empty cache for each layer."""
        return [layer.gen_cache(src) for layer in self.layers]

    def forward(self, src: Any, src_mask: Any = None, cache: Any = None) -> Any:
        """Encode `src`. With a `cache` for each layer, the result is followed by the new ones."""
        caches = []
        for position, layer in enumerate(self.layers):
            if cache is None:
                src = layer(src, src_mask=src_mask)
            else:
                src, following = layer(src, src_mask=src_mask, cache=cache[position])
                caches.append(following)
        src = src if self.norm is None else self.norm(src)
        return src if cache is None else (src, caches)
