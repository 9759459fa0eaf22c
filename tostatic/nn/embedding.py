"""Embedding layers, which map integer ids to rows of a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.sparse.parameters import SparseParameter, TableParameter, checked_ids
from tostatic.runtime.sparse.references import (
    int64,
    is_ragged,
    lookup_settings,
    require_one_id_per_row,
)
from tostatic.runtime.staging.context import eagerly
from tostatic.runtime.tensor.lod_tensor import LoDTensor
from tostatic.runtime.tensor.parameter import Parameter, TunedParameter

from .initializer import Normal
from .layer import Layer
from .param_attr import AttrLike, as_attr


class _Lookup(Layer):
    """Base of the embeddings: handles the shapes of dense and ragged ids."""

    def forward(self, ids: Any) -> Any:
        """Look up a row for each id, along a new last axis.

        A LoDTensor of ids gives one of rows.
        """
        if isinstance(ids, LoDTensor):
            require_one_id_per_row(ids.values)
            return ids.with_values(self._rows(ids.values))
        rows = self._rows(ids)
        shape = np.shape(ids)[:1] if is_ragged(ids) else np.shape(ids)
        return rows.reshape((*shape, rows.shape[1]))

    def _rows(self, ids: Any) -> Any:
        """Return a matrix with a row for each id."""
        raise NotImplementedError


class Embedding(_Lookup):
    """An embedding in a `[num_embeddings, embedding_dim]` matrix, initially standard normal.

    `padding_idx` gives zeros and has no gradient. With `sparse`, `weight.grad` is a `SelectedRows`,
    and an optimizer touches only those rows.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        sparse: bool = False,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        if weight_attr is False:
            raise ValueError("an Embedding needs a weight, so `weight_attr` cannot be False")
        shape = [num_embeddings, _width(embedding_dim)]
        weight = self.create_parameter(shape, as_attr(weight_attr), default_initializer=Normal())
        if padding_idx is not None:
            if not -num_embeddings <= int64(padding_idx, "padding_idx") < num_embeddings:
                raise ValueError(f"padding_idx={padding_idx} is none of the {num_embeddings} rows")
            padding_idx = int(padding_idx % num_embeddings)
            with eagerly():
                weight.detach()[padding_idx] = 0
        self.weight, self.padding_idx = _as_sparse(weight) if sparse else weight, padding_idx

    def _rows(self, ids: Any) -> Any:
        weight, padding = self.weight, self.padding_idx
        ids = checked_ids(ids, weight)
        rows = weight._rows(ids, padding) if isinstance(weight, SparseParameter) else weight[ids]
        return rows if padding is None else np.where((ids == padding)[:, None], 0, rows)


class SparseEmbedding(_Lookup):
    """A sparse table as a layer: any int64 id has a row, which is made when it is first used.

    The arguments are those of `static.lookup_sparse_table`, and `eval()` stands for its `is_test`.
    `weight.grad` is a `SelectedRows`, and so is `table`, the rows that are stored.
    """

    def __init__(
        self,
        embedding_dim: int,
        *,
        min: float = -1.0,
        max: float = 1.0,
        seed: int = 0,
        padding_idx: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        if np.dtype(dtype).name not in ("float16", "float32", "float64"):
            raise TypeError(f"a sparse table holds floats, not {np.dtype(dtype)}")
        self._settings = lookup_settings(min, max, seed, padding_idx, is_test=False)
        self.weight = TableParameter(np.zeros((0, _width(embedding_dim)), dtype))

    @property
    def table(self) -> Any:
        """The rows that are stored, as a `SelectedRows`."""
        return self.weight._state()

    def _rows(self, ids: Any) -> Any:
        return self.weight._rows(ids, **{**self._settings, "is_test": not self.training})


def _as_sparse(dense: Parameter) -> SparseParameter:
    """A parameter on the memory of `dense`, whose gradient is a `SelectedRows`."""
    if isinstance(dense, TunedParameter):
        raise ValueError(
            "a sparse weight takes no learning_rate, regularizer or need_clip from a ParamAttr: "
            "give it a group of its own in the optimizer"
        )
    with eagerly():
        weight = SparseParameter(dense)
        weight.stop_gradient = dense.stop_gradient
    return weight


def _width(embedding_dim: Any) -> int:
    if int64(embedding_dim, "embedding_dim") < 1:
        raise ValueError(f"`embedding_dim` is at least 1, not {embedding_dim}")
    return int(embedding_dim)
