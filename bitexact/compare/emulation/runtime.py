"""TensorFlow, started so that oneDNN, XLA and the number of cores cannot change its answer."""

import os
import sys
from importlib import import_module
from typing import Any
from unittest.mock import patch

from bitexact.errors import Error

ENVIRONMENT = {
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_XLA_FLAGS": "--tf_xla_auto_jit=-1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


def _start() -> Any:
    is_ours = "tensorflow" not in sys.modules
    with patch.dict(os.environ, ENVIRONMENT if is_ours else {}):
        try:
            tensorflow = import_module("tensorflow")
        except ImportError as error:
            raise Error(
                f"float emulation needs TensorFlow ({error}); "
                'in a bitexact checkout, run: pip install ".[tensorflow]"'
            ) from None
        if is_ours:
            tensorflow.config.threading.set_intra_op_parallelism_threads(1)
        # It reads its environment as it runs its first operation.
        tensorflow.add(0.0, 0.0)
        uses_onednn = import_module("tensorflow.python.util._pywrap_util_port").IsMklEnabled()
        uses_xla = "--tf_xla_cpu_global_jit" in os.environ.get("TF_XLA_FLAGS", "")
    if uses_onednn or uses_xla or not tensorflow.executing_eagerly():
        raise Error(
            "TensorFlow was imported earlier with oneDNN, XLA or graph mode, which change its answers; "
            "set TF_ENABLE_ONEDNN_OPTS=0 and no TF_XLA_FLAGS before importing it, and leave it eager"
        )
    return tensorflow


tf = _start()
