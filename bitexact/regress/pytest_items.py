"""A suite's cases as pytest items, and the golden fixture."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from bitexact.errors import InputError
from bitexact.graph import Array
from bitexact.regress.digests import Digester, Stream, combined
from bitexact.regress.golden import Golden, caveats_of, provenance_of, settle
from bitexact.regress.run import run_suite
from bitexact.regress.suite import Suite
from bitexact.simulator import Simulator
from bitexact.stimuli import Stimuli

UPDATE_OPTION = "--bitexact-update"


class SuiteFile(pytest.File):
    def collect(self) -> Iterator["CaseItem"]:
        try:
            suite = Suite.read(self.path)
        except InputError as error:
            raise self.CollectError(str(error)) from None
        for case in suite.cases:
            yield CaseItem.from_parent(self, name=case.name, suite=Suite(suite.path, (case,)))


class CaseItem(pytest.Item):
    def __init__(self, *, suite: Suite, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._suite = suite

    def runtest(self) -> None:
        """On one core: spreading the work is for pytest-xdist."""
        update, backend = map(self.config.getoption, (UPDATE_OPTION, "--bitexact-backend"))
        (outcome,) = run_suite(self._suite, update=update, backend=backend, jobs=1).outcomes
        self.user_properties.append(("target", outcome.target))
        if not outcome.ok:
            pytest.fail(outcome.details, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class GoldenFixture:
    """Each call in a test has a golden of its own."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._update = request.config.getoption(UPDATE_OPTION)
        self._folder = request.path.with_suffix(".goldens")
        self._test = request.node.nodeid.partition("::")[2]
        if request.node.get_closest_marker("xdist_group"):  # xdist may add its name
            self._test = self._test[: self._test.rindex(request.node.name)] + request.node.name
        self._calls = 0

    def check(self, sim: Simulator, stimuli: Stimuli, *, accumulator: bool = False) -> None:
        """Every layer of `sim`, run from reset. The state of `sim` itself stays as it is."""
        __tracebackhide__ = True
        if not isinstance(stimuli, Stimuli) or not len(stimuli):
            raise InputError(
                "give at least one stimulus, as bx.Stimuli.random, from_file or from_arrays does"
            )
        digester = Digester(
            sim.model, sim.target, sim.backend, sim.threads, len(sim.layers), accumulators=accumulator
        )
        rows = digester.rows(stimuli, range(len(stimuli)))
        provenance = provenance_of(sim.model, sim.target, stimuli) | caveats_of(sim)
        self._settle(Golden.of(provenance, len(stimuli), rows))

    def arrays(self, **arrays: Array) -> None:
        """Named arrays of numbers: their values, types and shapes."""
        __tracebackhide__ = True
        digests = {}
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or np.ma.is_masked(array) or array.dtype.kind not in "biuf":
                raise InputError(f"{name} must be a NumPy array of numbers")
            stream = Stream(array.shape, array.dtype)
            stream.add(array)
            digests[f"array {name}"] = stream.digest()
        if not any(array.size for array in arrays.values()):
            raise InputError("there are no values to check")
        self._settle(Golden({}, digests, {}))

    def _settle(self, golden: Golden) -> None:
        __tracebackhide__ = True
        self._calls += 1
        # The digest keeps apart tests whose names differ only in case, or in what no file's name can hold.
        name = re.sub(r"[^a-z0-9_]+", "-", self._test.lower())[:100].rstrip("-")
        name += f"-{combined([self._test])[:8]}" * (name != self._test)
        path = self._folder / f"{name}{f'.{self._calls}' * (self._calls > 1)}.toml"
        verdict = settle(golden, path, update=self._update, option=UPDATE_OPTION)
        if verdict.status == "failed":
            pytest.fail(verdict.message)
