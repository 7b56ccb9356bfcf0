"""The short forms of a diagnosis, for `assert_equal`."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from bitexact.compare.diagnosis.observation import Observation
from bitexact.compare.diagnosis.patterns import exact_pattern
from bitexact.compare.diagnosis.runs import Given, diagnose_outputs
from bitexact.compare.diagnosis.storage import Store
from bitexact.compare.diagnosis.summary import sizes_text
from bitexact.compare.diagnosis.tally import Places, histogram
from bitexact.errors import Error
from bitexact.graph import Array
from bitexact.simulator import Simulator


def arithmetic_form(sim: Simulator, stimuli: Given, outputs: Any) -> str:
    try:
        return str(replace(diagnose_outputs(sim, stimuli, outputs), derivation=None))
    except Error as error:
        return f"there is no diagnosis: {error}"


def short_form(actual: Array, expected: Array) -> list[str]:
    """The arrays have one shape, and differ. Their last axis is taken for the channels."""
    for narrow in sorted((actual.dtype, expected.dtype), key=lambda dtype: dtype.itemsize):
        # Bits are those of the narrower type, where it holds both sides.
        both = [array.astype(narrow.newbyteorder("=")) for array in (actual, expected)]
        if narrow.kind == "f" or all(map(np.array_equal, both, (actual, expected))):
            break
    else:
        return []
    # Five axes are images with a leading axis of stimuli.
    actual, expected = (array if array.ndim == 5 else array[None] for array in both)
    with closing(Store()) as store:
        seen = Observation.of_arrays(0, expected, actual, store)
        pattern, sizes = exact_pattern(seen), histogram([seen])
        found = [pattern] if pattern else Places(seen).confinements()
        return [*([f"differences: {sizes_text(sizes)}"] if sizes else []), *(each.text for each in found)]
