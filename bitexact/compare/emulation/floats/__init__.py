"""A model's layers, rebuilt from TensorFlow's float operations."""

from bitexact.compare.emulation.floats import (  # noqa: F401 (importing them registers their operators)
    movement,
    pointwise,
    products,
    recurrent,
    spatial,
)
from bitexact.compare.emulation.floats.layer import Call, FloatLayer, NotEmulated, States, coding

__all__ = ["Call", "FloatLayer", "NotEmulated", "States", "coding"]
