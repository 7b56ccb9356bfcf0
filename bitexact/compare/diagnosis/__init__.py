"""Why results differ: the first wrong layer, and the arithmetic or the pattern that reproduces it."""

from bitexact.compare.diagnosis.findings import Diagnosis, LayerDiagnosis, Verdict
from bitexact.compare.diagnosis.runs import diagnose_outputs, diagnose_target
from bitexact.compare.diagnosis.sets import diagnose
from bitexact.compare.diagnosis.writing import write_fit, write_replay

__all__ = [
    "Diagnosis",
    "LayerDiagnosis",
    "Verdict",
    "diagnose",
    "diagnose_outputs",
    "diagnose_target",
    "write_fit",
    "write_replay",
]
