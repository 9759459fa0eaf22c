"""What NumPy's functions and Python's operators mean on staged values.

Besides the entry points, implementations share these (being written):
  conversion.as_array(value, dtype=None) -> Array, conversion.to_index(value) -> Index
  conversion.to_shape(value) -> Shape, conversion.to_axis(axis, ndim), to_axes(axis, ndim)
  conversion.constant(value, purpose) -> the Python value of an option, staged or not
  conversion.supported_dtype(dtype) -> DType, or raises NoLowering
  conversion.result(variable) -> a Scalar if it has no axes, else a fresh Array
  checks.require(condition, kind, template, *details); condition: bool | Variable | Staged
  checks.require_at_least(left, right, kind, template, *details), checks.require_equal(...)
  layout.reindexed(array, shape, positions, writeable=True) -> the view `array[positions]`, over AXES
  layout.broadcast_shapes(*shapes), layout.broadcast_to(array, shape) -> Array
  layout.transposed(array, axes), layout.flipped(array, axes), layout.sliced(array, axis, start, size)
  layout.memory_order(array) -> its axes, slowest first
  ufuncs.deliver(value, out, casting="same_kind") -> `value`, or `out` once `value` is stored in it
"""

from .registry import NoLowering, implements, method, property_of

__all__ = ["NoLowering", "implements", "method", "property_of"]
