"""What a case has finished so far, so that an interrupted run can resume."""

import json
from contextlib import suppress

from bitexact.regress.digests import combined
from bitexact.regress.plan import Plan
from bitexact.regress.worker import Result

VERSION = 1


class Journal:
    """A line for each good chunk, sealed with the plan's key: a torn or outdated line fails its seal.

    It holds digests and no verdict, so the golden that counts is the one that is there at the end.
    """

    def __init__(self, plan: Plan) -> None:
        self._key, self._path = plan.key, plan.setting.work / f"{plan.case.name}.journal"

    def read(self) -> dict[range, Result]:
        results = {}
        with suppress(FileNotFoundError), self._path.open(encoding="ascii", errors="replace") as lines:
            for seal, _, record in (line.rstrip("\n").partition(" ") for line in lines):
                if self._key and seal == self._seal(record):
                    start, stop, fields = json.loads(record)
                    results[range(start, stop)] = Result(**fields)
        return results

    def add(self, chunk: range, result: Result) -> None:
        if self._key and result.problem is None:
            record = json.dumps([chunk.start, chunk.stop, vars(result)])
            with self._path.open("a", encoding="ascii") as file:
                file.write(f"\n{self._seal(record)} {record}\n")

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def _seal(self, record: str) -> str:
        return f"{VERSION}:{combined([str(self._key), record])}"
