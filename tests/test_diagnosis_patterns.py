"""Faults that are not arithmetic, in dumps and in `assert_equal`."""

import numpy as np
import pytest

import bitexact as bx
from bitexact.compare.check import check
from bitexact.compare.diagnosis import Verdict, causes, diagnose, observation, storage
from bitexact.compare.diagnosis.search import Outcome
from tests.support.diagnosis import Bench, layer_model


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench.of(layer_model(outputs=16, size=5), tmp_path_factory.mktemp("patterns"), 6)


@pytest.fixture(params=["in memory", "in small batches on disk"])
def no_search(request, monkeypatch):
    """The search for an arithmetic is tested elsewhere, and takes most of the time."""
    monkeypatch.setattr(causes, "search", lambda *_, **__: Outcome())
    if request.param != "in memory":
        for module, name in (
            (storage, "MEMORY_BYTES"),
            (storage, "BATCH_VALUES"),
            (observation, "BATCH_VALUES"),
        ):
            monkeypatch.setattr(module, name, 500)


def changed(values, index, change):
    values = values.copy()
    values[index] = change(values[index])
    return values


def noise(values):
    return values + np.random.default_rng(0).integers(1, 100, values.shape, np.int8)


def swapped(values):
    return values ^ ((values >> 2 ^ values >> 5) & 1) * np.int8(0b100100)


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (
            lambda y: y.transpose(0, 1, 4, 2, 3),
            "the axes are in the order [0, 3, 1, 2]: [1, 5, 5, 16] is stored as [1, 16, 5, 5]",
        ),
        (lambda y: y[:, :, ::-1], "axis 1 of [1, 5, 5, 16] runs backwards"),
        (lambda y: y.reshape(-1, 4)[:, ::-1], "each run of 4 elements is in reverse order"),
        (lambda y: np.append(np.int8([0, 0, 0]), y)[: y.size], "the stream is 3 words late"),
        (lambda y: np.append(np.int8([0, 0, 0]), y), "the stream is 3 words late"),
        (lambda y: y.ravel()[2:], "the stream is 2 words early"),
        (lambda y: np.delete(y, 1000), "the stream is 1 word early from word 1000 on"),
        (lambda y: np.insert(y, 1000, y.flat[999]), "the stream is 1 word late from word 1000 on"),
        (lambda y: np.roll(y, 1, axis=0), "the stream is 400 words late"),
        (lambda y: np.roll(y.reshape(6, -1), 1, axis=1), "each stimulus's results are 1 word late"),
        (lambda y: y & ~8, "bit 3 is stuck at 0"),
        (lambda y: y | 65, "bits 0, 6 are stuck at 1"),
        (lambda y: y ^ -128, "bit 7 is inverted"),
        (swapped, "bits 2 and 5 are swapped"),
        (
            lambda y: np.packbits(np.unpackbits(y.view(np.uint8)), bitorder="little"),
            "the bits of each element are in reverse order",
        ),
        (lambda y: changed(y, np.s_[..., 3::8], lambda x: x | 4), "in lane 3 of 8, bit 2 is stuck at 1"),
        (lambda y: y + 9, "every value is 9 too high, modulo 2^8"),
        (np.zeros_like, "every value is 0"),
        (lambda y: changed(y.ravel(), np.s_[1300:], np.zeros_like), "every value is 0 from word 1300 on"),
    ],
)
def test_a_pattern_is_named_only_if_it_holds_to_the_end(damage, text, bench):
    dumped = damage(bench.outputs())
    found = bench.diagnose(dumped)
    assert (found.layers[0].verdict, found.layers[0].explanation, found.fitted) == (
        Verdict.PATTERN,
        text,
        None,
    )
    spoilt = changed(dumped.ravel(), -20, lambda value: value ^ 2)
    assert bench.diagnose(spoilt).layers[0].verdict == Verdict.UNEXPLAINED


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize(
    ("index", "places"),
    [
        (np.s_[..., 5], ["in channel 5"]),
        (np.s_[..., 1::4], ["in lane 1 of 4: channels 1, 5, 9, 13"]),
        (np.s_[:, :, ::4], ["at the border, where windows read padding"]),
        (np.s_[:, :, :, 2], ["in column 2"]),
        (np.s_[4], ["in stimulus 4"]),
        (np.s_[4, 0, 0, 0, 7], []),
        (np.random.default_rng(1).random((6, 1, 5, 5, 16)) < 0.01, []),
    ],
)
def test_errors_are_located_where_that_is_no_accident(index, places, bench):
    dumped = changed(bench.outputs(), index, noise)
    (layer,) = bench.diagnose(dumped).layers
    assert layer.verdict == Verdict.UNEXPLAINED
    assert [pattern.text.removeprefix("every wrong value is ") for pattern in layer.patterns] == places
    gaps = dumped.astype(int) - bench.outputs()
    assert [heat.counts for heat in layer.heat_maps] == [
        (gaps != 0).sum(axis=axes).tolist() for axes in ((1, 2, 3), (0, 1, 4))
    ]
    assert sum(bucket.count for bucket in layer.histogram) == np.count_nonzero(gaps) == layer.new
    for bucket in layer.histogram:
        assert bucket.count == np.count_nonzero((bucket.low <= gaps) & (gaps <= bucket.high))


@pytest.mark.usefixtures("no_search")
def test_errors_are_not_located_by_where_a_short_dump_ends(bench):
    assert bench.diagnose(noise(bench.outputs().ravel()[:40])).layers[0].patterns == ()


@pytest.mark.usefixtures("no_search")
def test_words_of_several_elements_and_unknown_ones(bench, tmp_path):
    def explanation(words, **options):
        (tmp_path / "dump.hex").write_text("\n".join(words))
        return diagnose(check(bench.vectors, tmp_path / "dump.hex", **options)).layers[0].explanation

    values, packed = bench.outputs(), {"layout": {"elements_per_word": 4}}
    assert (
        explanation(values.tobytes().hex(" ", 4).split(), **packed)
        == "the 4 elements of each word are in reverse order"
    )
    words = values.reshape(-1, 4)[:, ::-1].tobytes().hex(" ", 4).split()
    assert explanation(["xxxxxxxx"] * 2 + words[:-2], **packed) == "the stream is 2 words late"
    assert explanation(words[:-1], **packed) == "no known value is wrong, but the dump is too short"
    sums = bench.model.compile().trace_many(bench.inputs).layers[0].accumulator
    little_endian = sums.astype("<i4").tobytes().hex(" ", 4).split()
    assert explanation(little_endian, accumulator=True) == "the bytes of each element are in reverse order"


def test_one_moved_score_in_equal_stimuli_is_no_shift():
    expected, actual = np.full((2, 20, 1, 1, 1, 12), -128, np.int8)
    expected[..., 2] = actual[..., 7] = 127
    with pytest.raises(AssertionError, match=r"in channels 2, 7$"):
        bx.assert_equal(actual, expected)


def test_a_dead_output_is_not_taken_for_arithmetic(tmp_path):
    bench = Bench.of(layer_model(scale=0.05), tmp_path)
    (layer,) = bench.diagnose(np.full_like(bench.outputs(), -9)).layers
    assert "the accumulator has only 8 bits" in [fit.name for fit in layer.fits]
    assert layer.verdict == Verdict.INCONCLUSIVE
    assert layer.explanation.startswith("every value is -9")


def test_assert_equal_gives_the_short_form(bench):
    right = bench.outputs()
    with pytest.raises(AssertionError, match=r"differences: -8 \(x[\d,]+\)\nbit 3 is stuck at 0$"):
        bx.assert_equal((right & ~8).tolist(), right)
    with pytest.raises(AssertionError, match=r"every wrong value is in channel 5$"):
        bx.assert_equal([changed(right, np.s_[..., 5], noise)], [right])
    actual = bench.outputs(bench.planted("inputs are read as unsigned"))
    with pytest.raises(
        AssertionError, match=r"Layer 0 \(CONV_2D\): inputs are read as unsigned; that explains all"
    ):
        bx.assert_equal(actual, right, sim=bench.model.compile(), stimuli=bench.inputs)
