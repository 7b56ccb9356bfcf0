"""A diagnosis as text that fits a screen."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from tabulate import tabulate

from bitexact.compare.diagnosis.findings import (
    Bucket,
    Derivation,
    Diagnosis,
    LayerDiagnosis,
    Verdict,
    Working,
)

WIDTH = 110
MOST_ROWS = 8
MOST_LINES_BEFORE_STEPS = 12
MOST_NAMES = 3
MOST_GROUPS = 3
MOST_SIZES = 4
_STAGES = {
    "sum": "The accumulators are already wrong.",
    "steps": "The accumulators are right, so the fault comes after them.",
}


def summary(diagnosis: Diagnosis) -> str:
    wrong = [layer for layer in diagnosis.layers if layer.verdict != Verdict.EQUAL]
    lines = [_layer_table(wrong, len(diagnosis.layers))] if len(wrong) > 1 else []
    if diagnosis.layers and not wrong:
        lines.append(f"All {sum(layer.values for layer in diagnosis.layers):,} values are equal.")
    for layer in wrong[:1]:
        lines += _wrapped(*_first_layer(layer))
    later = [layer for layer in wrong[1:] if layer.new]
    lines += _wrapped(*map(_headline, later[:2]))
    if diagnosis.presets:
        lines += _wrapped(f"Presets that reproduce every value: {', '.join(diagnosis.presets)}")
    has_room = sum(line.count("\n") + 1 for line in lines) <= MOST_LINES_BEFORE_STEPS
    if diagnosis.derivation and has_room and wrong[0].verdict != Verdict.PATTERN:
        lines.append(derivation_text(diagnosis.derivation, every_product=False))
    return "\n".join([*lines, *_wrapped(*(f"Note: {note}." for note in diagnosis.notes))])


def sizes_text(histogram: Sequence[Bucket]) -> str:
    """Such as "-1 (x3), +1 (x20)", or only the range if there are many."""
    if len(histogram) > MOST_SIZES or any(bucket.low != bucket.high for bucket in histogram):
        return f"within {histogram[0].low:+,} to {histogram[-1].high:+,}"
    return ", ".join(f"{bucket.low:+} (x{bucket.count:,})" for bucket in histogram)


def derivation_text(derivation: Derivation, *, every_product: bool) -> str:
    own, *fitted = derivation.workings
    place = f"stimulus {derivation.stimulus}, {derivation.role} {list(derivation.coordinate)}"
    lines = [f"Layer {derivation.layer}, {place}: expected {derivation.expected}, actual {derivation.actual}"]
    for working in derivation.workings if every_product else ():
        if working.products and (working is own or working.products != own.products):
            lines += [f"Products under {working.arithmetic}:", _product_table(working)]
    columns = [list(_rows(working)) for working in derivation.workings]
    if not every_product and max(map(len, columns)) > MOST_ROWS:
        columns = [
            [*rows[:1], ("...", ""), *rows[2 - MOST_ROWS :]] if len(rows) > MOST_ROWS else rows
            for rows in columns
        ]
    rows = [[cell for pair in row for cell in pair] for row in zip_longest(*columns, fillvalue=("", ""))]
    headers = [own.arithmetic, "", *(["the fit", ""] if fitted else [])]
    aligned = ("left", "right") * len(columns)
    return "\n".join(
        [*lines, tabulate(rows, headers, disable_numparse=True, colalign=aligned)] if rows else lines
    )


def _rows(working: Working) -> Iterator[tuple[str, str]]:
    for step in working.steps:
        is_sum = step.text == "accumulator" and working.products
        yield (
            f"{len(working.products):,} products, bias {working.bias}" if is_sum else step.text,
            str(step.value),
        )


def _product_table(working: Working) -> str:
    has_registers = any(product.registers for product in working.products)
    rows = [
        [
            f"{list(product.tap)}{' padding' * product.padded}",
            *(product.input, product.weight, product.product, product.exact_sum),
            *([" ".join(map(str, product.registers or ()))] if has_registers else []),
        ]
        for product in working.products
    ]
    return tabulate(rows, ["tap", "input", "weight", "product", "exact sum", *["registers"] * has_registers])


def _headline(layer: LayerDiagnosis) -> str:
    return f"Layer {layer.layer} ({layer.operator}): {layer.explanation}."


def _first_layer(layer: LayerDiagnosis) -> Iterator[str]:
    yield _headline(layer)
    facts = [f"Differences: {sizes_text(layer.histogram)}."] if layer.histogram else []
    facts += [_STAGES[layer.stage]] if layer.stage else []
    facts += [
        f"{pattern.text[0].upper()}{pattern.text[1:]}."
        for pattern in layer.patterns
        if pattern.text not in layer.explanation
    ]
    if facts:
        yield " ".join(facts)
    groups: dict[int, list[str]] = {}
    for fit in layer.fits:
        groups.setdefault(fit.group, []).append(f"preset {fit.name}" if fit.kind == "preset" else fit.name)
    if alike := groups.get(0, [])[1:]:
        yield f"No stimulus was found that tells this from: {_names(alike)}."
    if separation := layer.separation:
        stimuli = "1 new stimulus" if separation.stimuli == 1 else f"{separation.stimuli} new stimuli"
        yield f"These fit too. --tell-apart writes {stimuli} on which they differ:"
        for number in range(1, len(groups))[:MOST_GROUPS]:
            witness = next(one for one in separation.witnesses if one.values[number] != one.values[0])
            place = f"{witness.role} {list(witness.coordinate)} of stimulus {witness.stimulus}"
            yield f"  {_names(groups[number])} ({place} is {witness.values[number]}, not {witness.values[0]})"
        if len(groups) - 1 > MOST_GROUPS:
            yield f"  and {len(groups) - 1 - MOST_GROUPS} more, which --json lists"


def _names(names: Sequence[str]) -> str:
    return "; ".join(names[:MOST_NAMES]) + f"; and {len(names) - MOST_NAMES} more" * (len(names) > MOST_NAMES)


def _layer_table(wrong: Sequence[LayerDiagnosis], total: int) -> str:
    """Layers with errors of their own are the last to be left out."""
    shown = sorted(sorted(wrong, key=lambda layer: not layer.new)[:MOST_ROWS], key=lambda layer: layer.layer)
    rows = [
        [
            layer.layer,
            layer.operator,
            layer.values,
            layer.differing,
            layer.inherited,
            layer.new,
            layer.verdict,
        ]
        for layer in shown
    ]
    table = tabulate(
        rows,
        ["layer", "operator", "values", "differ", "inherited", "new", "verdict"],
        intfmt=",",
        missingval="?",
    )
    return table + f"\n({len(wrong)} of {total} layers differ; --json lists all)" * (len(shown) < len(wrong))


def _wrapped(*paragraphs: str) -> list[str]:
    return [
        textwrap.fill(text, WIDTH, subsequent_indent="    ", break_on_hyphens=False) for text in paragraphs
    ]
