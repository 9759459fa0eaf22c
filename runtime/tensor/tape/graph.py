"""The autograd graph of eager operations, and backpropagation through it.

A node produces a version of a whole array, its root. A view has no node: it is an edge to a part of
its root, and a write through any view gives the root a new node. The tracer models arrays in the
same way.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .memory import Memory, memory_of
from .windows import Part

Backward = Callable[[list[Any]], Sequence[Any]]
"""A backward step: maps the cotangents (or None) of a node's results to those of its edges."""

_clock = itertools.count()


def spent_error() -> RuntimeError:
    """The error for a second `backward` through a graph that has been freed."""
    return RuntimeError(
        "`backward` has been through this computation already, and has freed what it saved: "
        "pass `retain_graph=True` the first time, or `detach` the Tensors that are kept"
    )


def untracked_error() -> RuntimeError:
    return RuntimeError(
        "this Tensor was not computed from any with `stop_gradient=False`, or was computed under "
        "`no_grad`, so `backward` has nowhere to go"
    )


def leaf_write_error() -> RuntimeError:
    return RuntimeError(
        "a Tensor with `stop_gradient=False` can be changed in place only under `no_grad`"
    )


def plain_write_error() -> RuntimeError:
    return RuntimeError(
        "this writes a Tensor that has a gradient into a plain array, which cannot keep it: "
        "make the array a Tensor too, or `detach` the Tensor"
    )


class Node:
    """A recorded operation: its backward step, and an edge to each of its operands."""

    __slots__ = ("backward", "differentiated", "edges", "order", "results")

    def __init__(
        self, backward: Backward | None, edges: Sequence[Edge | None], results: int = 1
    ) -> None:
        self.backward, self.edges, self.results = backward, edges, results
        self.order = -next(_clock)
        self.differentiated: tuple[int, ...] = ()
        """The results that `backward` has started from, or has been through and freed."""


class Leaf(Node):
    """The node of a leaf Tensor. `deliver(gradient)` gets an array that nothing else refers to."""

    __slots__ = ("deliver",)

    def __init__(self, deliver: Callable[[Any], None]) -> None:
        super().__init__(None, ())
        self.deliver = deliver


class Edge(NamedTuple):
    """A reference to one result of a node or, with `part`, to a view of that result."""

    node: Node
    result: int
    part: Part | None


class Track:
    """The autograd state that an array and its views share: the node that made their contents."""

    __slots__ = ("is_droppable", "memory", "node", "result", "root", "version")

    def __init__(self, root: Any, node: Node | None = None, result: int = 0) -> None:
        self.root, self.node, self.result = root, node, result
        self.memory: Memory | None = None
        self.version = 0
        self.is_droppable = False
        """Whether the array depends on leaves only through results of `grad`.

        Such a gradient matters only to a penalty, so a write to a plain array may drop it.
        """

    def share(self) -> None:
        """Starts to count writes to the memory, which a detached alias may now change."""
        if self.memory is None:
            self.memory = memory_of(self.root)
            self.version = self.memory.version

    def edge(self, view: Any) -> Edge | None:
        """The edge for a use of `view`, or None if it has no gradient."""
        if self.node is None:
            return None
        if self.memory is not None and self.memory.version != self.version:
            if not isinstance(self.node, Leaf):
                return Edge(Node(_refuse_stale, ()), 0, None)
        part = None if view is self.root else Part.find(view, self.root)
        return Edge(self.node, self.result, part)

    def overwrite(self, view: Any, node: Node, result: int) -> None:
        """Note that `view` now holds that result of `node`."""
        if view is not self.root:
            edges = (self.edge_before_write(), Edge(node, result, None))
            node, result = Node(_splitting(Part.find(view, self.root)), edges), 0
        self.node, self.result = node, result
        self.version = 0 if self.memory is None else self.memory.version

    def edge_before_write(self) -> Edge | None:
        """The edge to the root's contents before the write that `overwrite` is recording.

        That write has been counted already, and must not make the old contents look stale.
        """
        self.version += 1
        return self.edge(self.root)


def _refuse_stale(cotangents: list[Any]) -> Sequence[Any]:
    raise RuntimeError(
        "a Tensor was used after its memory had been changed through a detached alias, so its "
        "gradient is unknown: write to the Tensor itself, or to a copy"
    )


def _splitting(part: Part) -> Backward:
    """The backward step of a write to a view: splits the cotangent between old and new contents."""

    def backward(cotangents: list[Any]) -> Sequence[Any]:
        vector = part.vector(cotangents[0])
        root, view = part.root.of(vector), part.view.of(vector)
        root[...] = cotangents[0]
        written = view.copy()
        view[...] = 0
        return root, written

    return backward


class _Sum:
    """The cotangent of one root, to which views add in place."""

    __slots__ = ("total", "vector")

    def __init__(self) -> None:
        self.total: Any = None
        self.vector: Any = None

    def add(self, cotangent: Any, part: Part | None) -> None:
        if part is not None:
            if self.vector is None:
                self.vector = part.vector(cotangent)
                earlier, self.total = self.total, part.root.of(self.vector)
                if earlier is not None:
                    self.total[...] = earlier
            part.view.add(self.vector, cotangent)
        elif self.vector is not None:
            self.total += cotangent
        else:
            self.total = cotangent if self.total is None else (self.total + cotangent)[...]


def propagate(start: Edge, cotangent: Any, retain: bool) -> None:
    """Backpropagates `cotangent` from `start`. No leaf changes unless the whole walk succeeds."""
    sums: dict[Node, list[_Sum]] = {}
    pending: list[tuple[int, Node]] = []

    def send(edge: Edge, value: Any) -> None:
        if edge.node not in sums:
            sums[edge.node] = [_Sum() for _ in range(edge.node.results)]
            heapq.heappush(pending, (edge.node.order, edge.node))
        sums[edge.node][edge.result].add(value, edge.part)

    send(start, cotangent)
    reached: list[tuple[Leaf, Any]] = []
    while pending:
        _, node = heapq.heappop(pending)
        totals = [each.total for each in sums.pop(node)]
        if isinstance(node, Leaf):
            reached.append((node, totals[0]))
            continue
        if node.backward is None:
            raise spent_error()
        for edge, value in zip(node.edges, node.backward(totals), strict=True):
            if edge is not None and value is not None:
                send(edge, value)
        if not retain:
            node.backward, node.edges = None, ()
            node.differentiated += tuple([k for k, x in enumerate(totals) if x is not None])
    if retain and start.part is None and not isinstance(start.node, Leaf):
        start.node.differentiated = (*{*start.node.differentiated, start.result},)
    for leaf, total in reached:
        leaf.deliver(total.copy())
