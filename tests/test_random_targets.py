"""Random targets on every CPU path and thread count, against the Python-integer oracle."""

import os
from collections import Counter
from itertools import product

import pytest

import bitexact as bx
from bitexact.backends.cpu import _kernels as c
from bitexact.backends.cpu import convolutions, executable
from tests.oracle.rounding import divide, splitmix64
from tests.support.random_settings import ROUNDINGS
from tests.support.random_targets import FIRST_FUSED_SEED, KINDS, random_case

CASE_COUNT = int(os.environ.get("BITEXACT_RANDOM_TARGETS", "576"))
SUM_KERNELS = {c.BX_SUM_WORDS, c.BX_SUM_SATURATING, c.BX_SUM_ORDERED}
FOLDED_FORMS = {
    c.BX_RESCALE_PLAIN,
    c.BX_RESCALE_SIGNED,
    c.BX_RESCALE_CORRECTED,
    c.BX_RESCALE_FLOAT32,
    c.BX_RESCALE_FLOAT64,
}


@pytest.fixture(scope="module")
def cases():
    fused = range(FIRST_FUSED_SEED, 6 * CASE_COUNT, 8)
    return [random_case(seed) for seed in sorted({*range(CASE_COUNT), *fused})]


@pytest.fixture
def planned(monkeypatch):
    """The (sum kernel, finish, folded form) of each convolution that is planned."""
    seen, finish_fields = [], convolutions._finish_fields

    def recording(layer, kernel, *rest):
        fields, registers = finish_fields(layer, kernel, *rest)
        seen.append((kernel.code, fields["finish"], fields["rescale_form"]))
        return fields, registers

    monkeypatch.setattr(convolutions, "_finish_fields", recording)
    return seen


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("path", bx.cpu_paths())
def test_every_kernel_equals_the_oracle(cases, planned, monkeypatch, path, threads):
    # Layers that the oracle can afford are otherwise too small to be split.
    for module in (convolutions, executable):
        monkeypatch.setattr(module, "WORTH_THREADS", 0)
    refusals, overflowed_in, folded_ties, forms = [], Counter(), set(), Counter()
    for case in cases:
        planned.clear()
        try:
            simulator = case.model.compile(case.target, threads=threads, cpu_path=path)
        except bx.TargetError as error:
            refusals.append(f"{case.name}: {error}")
            continue
        # Where the steps give a constant, a run needs no convolution.
        kernel, finish, form = planned[0] if planned else (None, None, None)
        case.check(simulator)
        overflowed_in[kernel] += case.expected["overflows"] > 0
        if finish == c.BX_FINISH_RESCALE:
            forms[form] += 1
            folded_ties |= case.ties
        else:
            forms["steps"] += finish == c.BX_FINISH_STEPS

    assert len(refusals) <= len(cases) // 100, refusals
    kernels = SUM_KERNELS | ({c.BX_SUM_BYTES} if c.paths()[path] else set())
    assert all(overflowed_in[kernel] >= 3 for kernel in kernels), overflowed_in
    assert all(forms[form] >= 2 for form in (*FOLDED_FORMS, "steps")), forms
    assert folded_ties == set(product(ROUNDINGS, (False, True)))


def test_the_cases_reach_every_operator_and_count(cases):
    assert {case.model.operators[0].kind for case in cases} == set(KINDS)
    assert {len(case.inputs) for case in cases} == {1, 2}
    assert {case.inputs[0].dtype.name for case in cases} == {"int8", "uint8", "int16", "uint16"}
    for count in ("overflows", "wraps", "saturations"):
        assert sum(case.expected[count] > 0 for case in cases) > len(cases) // 20, count


def test_the_oracle_rounds_as_the_manual_says():
    table = {
        "floor": [-3, -2, 1, 1, 2],
        "ceiling": [-2, -1, 2, 2, 3],
        "toward-zero": [-2, -1, 1, 1, 2],
        "to-odd": [-3, -1, 1, 1, 3],
        "ties-up": [-2, -1, 2, 2, 3],
        "ties-down": [-3, -1, 1, 2, 2],
        "ties-away": [-3, -1, 2, 2, 3],
        "ties-toward-zero": [-2, -1, 1, 2, 2],
        "ties-even": [-2, -1, 2, 2, 2],
    }
    assert {name: [divide(v, 4, name) for v in (-10, -5, 6, 7, 10)] for name in ROUNDINGS} == table


def test_the_oracles_generator_is_splitmix64():
    assert [splitmix64(0, number) for number in (1, 2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
