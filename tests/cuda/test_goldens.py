"""A golden does not depend on the back end."""

from bitexact.regress.run import run_suite
from tests.support.suites import write_suite


def test_the_gpu_meets_the_cpus_golden(cupy, launched, tmp_path):
    suite = write_suite(tmp_path, random=2, accumulator=True)
    assert run_suite(suite, update=True, jobs=1)
    assert not launched
    assert run_suite(suite, backend="cuda").counts == {"passed": 1}
    assert launched
