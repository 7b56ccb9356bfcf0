"""Faults that are not arithmetic: the right values in the wrong order, or with damaged bits.

Each is guessed from one batch, and then has to reproduce every known slot of the dump.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, permutations

import numpy as np

from bitexact.compare.diagnosis.findings import Pattern
from bitexact.compare.diagnosis.observation import LONGEST_SLIP, Observation, is_beyond_chance
from bitexact.compare.diagnosis.tally import LANE_COUNTS
from bitexact.graph import Array

REORDERINGS = ("axes", "lanes", "shift")
FEWEST_EXPLAINED = 8  # differences; fewer fit some pattern too easily
GUESSES = 1000  # about how many patterns there are
MOST_AXES = 5
GLANCE = 256  # slots

# A kind, its words, and the dump's slots as a function of those due, which have a row for each stimulus.
Guess = tuple[str, str, Callable[[Array], Array]]


def exact_pattern(seen: Observation) -> Pattern | None:
    count = seen.wrong_count
    if count < FEWEST_EXPLAINED or not is_beyond_chance(count, seen.known_count, GUESSES):
        return None
    if seen.is_constant:
        value = seen.arrangement.element.to_values(_first_known(seen)).item()
        return Pattern("constant", f"every value is {value}", exact=True)
    for start, due, slots in seen.streams():  # noqa: B007 (the first batch with an error is used below)
        if (is_wrong := ~slots.unknown & (slots.patterns != due)).any():
            break
    wrong, rows = np.flatnonzero(is_wrong), due.reshape(-1, seen.arrangement.slots)
    stimulus = wrong[0] // rows.shape[1]
    own = slice(stimulus * rows.shape[1], (stimulus + 1) * rows.shape[1])
    for kind, text, predict in (
        *_reorderings(seen),
        *_bit_faults(seen, due[wrong], slots.patterns[wrong], wrong),
    ):
        is_plausible = (
            slots.unknown[own] | (predict(rows[stimulus, None]).ravel() == slots.patterns[own])
        ).all()
        if is_plausible and _reproduces(seen, predict):
            return Pattern(kind, text, exact=True)
    first = start + int(wrong[0])
    return _slip(seen, first) or _dead_end(seen, first)


def _dead_end(seen: Observation, first: int) -> Pattern | None:
    """Words that were never written, which a simulator without x dumps as 0."""
    stuck = seen.slots(first, first + 1).patterns
    for start, _, slots in seen.streams():
        if not (slots.unknown | (slots.patterns == stuck))[max(first - start, 0) :].all():
            return None
    word, value = first // seen.arrangement.word.lanes, seen.arrangement.element.to_values(stuck).item()
    return Pattern("constant", f"every value is {value} from word {word} on", exact=True)


def _first_known(seen: Observation) -> Array:
    return next(
        slots.patterns[~slots.unknown][:1] for _, _, slots in seen.streams() if not slots.unknown.all()
    )


def _reproduces(seen: Observation, predict: Callable[[Array], Array]) -> bool:
    return all(
        (slots.unknown | (predict(due.reshape(-1, seen.arrangement.slots)).ravel() == slots.patterns)).all()
        for _, due, slots in seen.streams()
    )


def _reorderings(seen: Observation) -> Iterator[Guess]:
    arrangement = seen.arrangement
    shape, lanes = arrangement.shape, arrangement.word.lanes
    axes = [axis for axis, extent in enumerate(shape) if extent > 1]

    def moved(change: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda rows: change(
            arrangement.element.to_patterns(arrangement.restore(rows)).reshape(-1, *shape)
        )

    def transposed(order: list[int]) -> Callable[[Array], Array]:
        return moved(lambda values: values.transpose(0, *(1 + axis for axis in order)))

    def flipped(axis: int) -> Callable[[Array], Array]:
        return moved(lambda values: np.flip(values, 1 + axis))

    def reversed_in(count: int) -> Callable[[Array], Array]:
        return lambda rows: rows.reshape(-1, count)[:, ::-1]

    if lanes > 1:
        yield "lanes", f"the {lanes} elements of each word are in reverse order", reversed_in(lanes)
        if arrangement.element.bits in (16, 32, 64):
            yield (
                "bytes",
                "the bytes of each word are in reverse order",
                lambda rows: reversed_in(lanes)(rows).byteswap(),
            )
    for count in LANE_COUNTS:
        if arrangement.slots % count == 0:
            yield "lanes", f"each run of {count} elements is in reverse order", reversed_in(count)
    if arrangement.slots == arrangement.size and len(axes) <= MOST_AXES:
        for others in permutations(axes):
            order = [others[axes.index(axis)] if axis in axes else axis for axis in range(len(shape))]
            stored = [shape[axis] for axis in order]
            text = f"the axes are in the order {order}: {list(shape)} is stored as {stored}"
            yield "axes", text, transposed(order)
        for axis in axes if arrangement.is_plain else ():
            yield "axes", f"axis {axis} of {list(shape)} runs backwards", flipped(axis)


def _bit_faults(seen: Observation, due: Array, actual: Array, places: Array) -> Iterator[Guess]:
    """From some wrong slots, and their places in a batch."""
    arrangement, bits, word = seen.arrangement, seen.arrangement.element.bits, due.dtype.type
    changed = int(np.bitwise_or.reduce(due ^ actual))
    hit = [bit for bit in range(bits) if changed >> bit & 1]
    named = f"bit {hit[0]} is" if len(hit) == 1 else f"bits {', '.join(map(str, hit))} are"
    mask, full = word(changed), word((1 << bits) - 1)
    guesses: list[Guess] = []
    if len(hit) < bits:
        guesses += [
            ("stuck-bit", f"{named} stuck at 0", lambda rows: rows & ~mask),
            ("stuck-bit", f"{named} stuck at 1", lambda rows: rows | mask),
        ]
    guesses.append(("inverted-bit", f"{named} inverted", lambda rows: rows ^ mask))
    for low, high in combinations(hit, 2) if len(hit) == 2 else ():
        guesses.append(
            ("swapped-bits", f"bits {low} and {high} are swapped", _bits_from({low: high, high: low}))
        )
    guesses.append(
        (
            "swapped-bits",
            "the bits of each element are in reverse order",
            _bits_from(dict(enumerate(range(bits)[::-1]))),
        )
    )
    if bits in (16, 32, 64):
        guesses.append(
            ("bytes", "the bytes of each element are in reverse order", lambda rows: rows.byteswap())
        )
    if not arrangement.element.floating:
        step = (actual[:1] - due[:1]) & full
        signed = int(step[0]) - (int(step[0]) >> (bits - 1) << bits)
        text = f"every value is {abs(signed)} too {'high' if signed > 0 else 'low'}, modulo 2^{bits}"
        guesses.append(("offset", text, lambda rows: (rows + step) & full))
    yield from guesses

    # The same in one lane alone. The longest period names the fewest slots.
    places = places % arrangement.slots
    for period in sorted(
        {arrangement.word.lanes, *arrangement.extents[-1:], *LANE_COUNTS} - {1}, reverse=True
    ):
        if np.ptp(places % period) == 0 and period * FEWEST_EXPLAINED <= seen.size:
            lane = int(places[0] % period)
            chosen = np.arange(arrangement.slots) % period == lane
            for kind, text, predict in guesses:
                yield kind, f"in lane {lane} of {period}, {text}", _only(chosen, predict)


def _only(chosen: Array, predict: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda rows: np.where(chosen, predict(rows), rows)


def _bits_from(sources: dict[int, int]) -> Callable[[Array], Array]:
    def predict(rows: Array) -> Array:
        result: Array = rows & ~rows.dtype.type(sum(1 << bit for bit in sources))
        for bit, source in sources.items():
            result |= (rows >> source & 1) << bit
        return result

    return predict


def _slip(seen: Observation, first: int) -> Pattern | None:
    """A stream that runs late or early from slot `first` on, or within every stimulus."""
    arrangement = seen.arrangement
    lanes, size = arrangement.word.lanes, arrangement.slots
    sizes = sorted({*range(1, LONGEST_SLIP + 1), *range(lanes, (LONGEST_SLIP + 1) * lanes, lanes), size})
    stimulus, offset = divmod(first, size)
    ahead = arrangement.arrange(seen.expected[stimulus : stimulus + 2 + GLANCE // size])[offset:]
    for shift in (sign * amount for amount in sizes for sign in (1, -1)):
        for each in (False, True) if abs(shift) < size else (False,):
            skipped = max(-shift, 0)
            due = ahead[
                skipped : min(skipped + GLANCE, max(size - offset - max(shift, 0), 0) if each else len(ahead))
            ]
            slots = seen.slots(first + max(shift, 0), first + max(shift, 0) + len(due))
            if (slots.unknown | (slots.patterns == due)).all() and (
                start := _slips(seen, first, shift, each)
            ) is not None:
                count, noun = (abs(shift) // lanes, "word") if shift % lanes == 0 else (abs(shift), "element")
                how = f"{count} {noun}{'s' * (count > 1)} {'late' if shift > 0 else 'early'}"
                since = f" from word {start // lanes} on" * bool(start)
                return Pattern(
                    "shift",
                    f"each stimulus's results are {how}" if each else f"the stream is {how}{since}",
                    True,
                )
    return None


def _slips(seen: Observation, first: int, shift: int, each: bool) -> int | None:
    """Where the slip starts, if the slots due are found `shift` later from there on."""
    size, explained, start = seen.arrangement.slots, 0, 0
    distinct: set[tuple[int, int]] = set()
    for base, due, slots in seen.streams(shift):
        places = np.arange(base, base + len(due))
        is_judged = ~slots.unknown
        if each:
            is_judged &= (places % size + shift >= 0) & (places % size + shift < size)
        fails = places[is_judged & (slots.patterns != due)] + min(shift, 0)
        if fails.size and (each or fails[-1] >= first):
            return None
        start = first if fails.size else start
        # A slot that is right both with and without the shift is no evidence.
        in_place = seen.slots(base, base + len(due))
        tells = is_judged & (in_place.patterns != due) & (places + min(shift, 0) >= first)
        explained += int(np.count_nonzero(tells))
        # Nor is one that repeats: any change to a classifier's one high score looks like a shift.
        if len(distinct) < FEWEST_EXPLAINED:
            distinct.update(zip((places[tells] % size).tolist(), due[tells].tolist(), strict=True))
    # The slots that a late stream begins with can be anything, so they must not be most of the errors.
    return start if len(distinct) >= FEWEST_EXPLAINED and 2 * explained >= seen.wrong_count else None
