"""A dynamic-to-static compiler for NumPy, CuPy and Tensor functions.

The public names are those in `__all__` here and in the modules that it lists.
"""

import importlib as _importlib
import typing as _typing

from tostatic import jit, nn, onnx, optimizer, static
from tostatic._autograd import grad, no_grad, value_and_grad
from tostatic.jit import (
    InputSpec,
    ProgramTranslator,
    TranslationError,
    not_to_static,
    py_func,
    to_static,
)
from tostatic.runtime.places import CPUPlace, CUDAPlace
from tostatic.runtime.randomness import seed
from tostatic.runtime.tensor import Tensor
from tostatic.runtime.tensor_functions import (
    abs,
    arange,
    argmax,
    concat,
    exp,
    from_dlpack,
    full,
    log,
    matmul,
    max,
    mean,
    min,
    ones,
    ones_like,
    rand,
    randn,
    reshape,
    sqrt,
    stack,
    sum,
    tanh,
    to_dlpack,
    to_tensor,
    where,
    zeros,
    zeros_like,
)

if _typing.TYPE_CHECKING:
    from tostatic import inference
else:

    def __getattr__(name: str) -> object:
        # Only those who serve a model pay for importing the loader.
        if name == "inference":
            return _importlib.import_module("tostatic.inference")
        raise AttributeError(f"module 'tostatic' has no attribute {name!r}")


__version__ = "0.1.0"

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "InputSpec",
    "ProgramTranslator",
    "Tensor",
    "TranslationError",
    "abs",
    "arange",
    "argmax",
    "concat",
    "exp",
    "from_dlpack",
    "rand",
    "randn",
    "to_dlpack",
    "seed",
    "grad",
    "no_grad",
    "value_and_grad",
    "nn",
    "onnx",
    "optimizer",
    "full",
    "inference",
    "jit",
    "log",
    "matmul",
    "max",
    "mean",
    "min",
    "not_to_static",
    "ones",
    "ones_like",
    "py_func",
    "reshape",
    "sqrt",
    "stack",
    "static",
    "sum",
    "tanh",
    "to_static",
    "to_tensor",
    "where",
    "zeros",
    "zeros_like",
]
