"""Writes a step graph as straight-line calls of bx_step, which the compiler reduces to their one case."""

from collections.abc import Mapping, Sequence

import numpy as np

from bitexact.backends.cuda.kernel import Kernel, c_type
from bitexact.backends.rescale import Rescale
from bitexact.backends.selection import Instruction, c_name, constant_words, select
from bitexact.graph import Array
from bitexact.steps import INT32, Value, in_order

MOST_ARGUMENT_WORDS = 400  # of the 512 that a launch takes; further constants go into the source


class StepWriter:
    """Numbers become arguments. Where there are `channels`, their constants are members of a Channel."""

    def __init__(self, kernel: Kernel, channels: int | None = None) -> None:
        self._kernel, self._channels = kernel, channels
        self._members: list[tuple[str, str]] = []  # each one's type and array
        self._lines: list[str] = []

    def write(
        self, inputs: Mapping[Value, str], results: Sequence[Value], position: str
    ) -> tuple[list[str], list[str]]:
        """Statements, and an expression for each result. Inputs and the position are expressions too."""
        self._lines = []
        names = {value: self._assign(expression) for value, expression in inputs.items()}

        def name_of(value: Value) -> str:
            if value not in names:
                is_position = value.operation == "position"
                names[value] = position if is_position else self._constant(constant_words(value))
            return names[value]

        for value, instruction in select(list(inputs), results, folds_floats=False).items():
            operands = [name_of(operand) for operand in instruction.operands]
            names[value] = self._assign(self._expression(instruction, operands))
        return self._lines, [name_of(result) for result in results]

    def define_function(self, name: str, leaf: str, result: Value | None) -> None:
        """The steps from the values whose operation is `leaf` to `result`. Without one, the identity."""
        body = ["return input;"]
        if result is not None:
            leaves = {value: "input" for value in in_order([result]) if value.operation == leaf}
            lines, (expression,) = self.write(leaves, [result], "position")
            body = [*lines, f"return {expression};"]
        parameters = "const Arguments &arguments, const Channel &channel, int64_t input, int64_t position"
        self._kernel.function(f"int64_t {name}({parameters})", body)

    def define_channel(self) -> None:
        """Comes after the last function."""
        members = " ".join(f"{kind} member_{index};" for index, (kind, _) in enumerate(self._members))
        self._kernel.declarations.append(f"struct Channel {{ {members} }};")
        values = ", ".join(f"{array}[channel]" for _, array in self._members)
        self._kernel.function(
            "Channel constants_of(const Arguments &arguments, uint32_t channel)", [f"return {{{values}}};"]
        )

    def _assign(self, expression: str) -> str:
        name = f"value_{len(self._lines)}"
        self._lines.append(f"const int64_t {name} = {expression};")
        return name

    def _constant(self, words: Array, *, wide: bool = False, per_channel: bool = False) -> str:
        """A 32-bit type, where it will do, lets the compiler narrow the steps."""
        narrow = not wide and INT32[0] <= words.min() and words.max() <= INT32[1]
        words = words.astype(np.int32 if narrow else np.int64)
        if self._channels and (per_channel or (words != words.flat[0]).any()):
            array = self._kernel.reads(np.broadcast_to(words, self._channels))
            self._members.append((c_type(words.dtype), array))
            return f"channel.member_{len(self._members) - 1}"
        assert (words == words.flat[0]).all()
        number = int(words.flat[0])
        if len(self._kernel.words) < MOST_ARGUMENT_WORDS:
            return self._kernel.argument(c_type(words.dtype), number)
        return f"({c_type(words.dtype)}){number % 2**64}ull"

    def _expression(self, instruction: Instruction, operands: Sequence[str]) -> str:
        if instruction.rescale:
            return self._rescale(instruction.rescale, operands[0])
        if instruction.table is not None:
            last = self._constant(np.array(instruction.table.size - 1))
            return f"{self._kernel.reads(instruction.table)}[bx_clamp({operands[0]}, 0, {last})]"
        return _call(instruction.operation, *operands, mode=instruction.mode)

    def _rescale(self, rescale: Rescale, value: str) -> str:
        """The folded form is steps again, but fewer. Folding proved that the casts lose nothing."""
        fields, corrects = rescale.fields, rescale.form == "corrected"

        def varying(words: Array, wide: bool = False) -> str:
            return self._constant(words, wide=wide, per_channel=True)

        if fields["left"].any():
            value = _call("shift_left", value, varying(fields["left"]))
        product = f"multiply_add_wide({value}, {varying(fields['multiplier'])}"
        total = f"{product}, {varying(fields['addend'], wide=True)})"
        if corrects:
            tested = f"{product}, {varying(fields['probe'], wide=True)})"
            if (fields["mask"] > 0).any():
                to_sign = np.array([64 - (int(mask) % 2**64).bit_length() for mask in fields["mask"]])
                tested = _call("shift_left", tested, varying(to_sign))
            correction = _call("select_negative", tested, varying(fields["correction"], wide=True), "0")
            total = _call("add", total, correction)
        high_word = "(int32_t)" + _call("shift_right", total, "32")
        scaled = self._assign(f"{high_word} >> {varying(fields['right'])}")
        moved = "(int32_t)" + _call("add", scaled, varying(fields["offset"]))
        low, high = (self._constant(fields[name].astype(np.int32)) for name in ("low", "high"))
        return f"min(max({moved}, {low}), {high})"  # the compiler does not narrow bx_clamp


def _call(operation: str, *operands: str, mode: str = "floor") -> str:
    return f"bx_step({c_name(operation)}, {c_name(mode)}, {', '.join([*operands, '0', '0'][:3])})"
