"""Ctrl-C, other threads and `fork`, each arriving while a simulator is at work."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pytest

import bitexact as bx
from tests.support.accidents import in_child
from tests.support.commands import MODEL
from tests.support.live_draw import LiveDraw
from tests.support.live_products import lstm_operator
from tests.support.model_builder import Graph, Operator, Tensor, constant
from tests.test_simulator import dense_layer


@contextmanager
def signalled(handler):
    """Calls `handler` as a signal's, once the process has worked for a while."""
    previous = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def in_forked_child(work):
    assert in_child(work) == 0


def endless_model():
    """Over 10^13 products in one stimulus, so that only an interruption ends a run."""
    weights = constant(np.ones((32, 15, 15, 32), np.int8), 1.0)
    tensors = [Tensor((1, 2048, 512, 32), "int8", 1.0) for _ in range(43)]
    options = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
    layers = [Operator("CONV_2D", [x, weights, None], [y], options) for x, y in pairwise(tensors)]
    return bx.load(Graph(layers).to_bytes())


@pytest.mark.parametrize(("threads", "stimuli"), [(1, None), (3, None), (2, 2)])
def test_ctrl_c_stops_a_single_call_of_the_kernels(threads, stimuli):
    sim = endless_model().compile(threads=threads, cpu_path="portable")
    x = np.zeros((1, 2048, 512, 32), np.int8)
    call, argument = (sim.run_many, np.stack([x] * stimuli)) if stimuli else (sim.run, x)
    model, small, expected = dense_layer(60)

    def work():
        with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler):
            call(argument)
        bx.assert_equal(model.compile(threads=threads).run(small)[0], expected)

    in_forked_child(work)


def test_ctrl_c_stops_a_run_of_many_stimuli_and_the_simulator_goes_on():
    sim = bx.load(MODEL).compile(threads=2)
    x = bx.Stimuli.random(sim.model, 1).take(0, 1)[0][0]
    (expected,) = sim.run(x)

    def work():
        with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler):
            sim.run_many(np.broadcast_to(x, (10**8, *x.shape)))
        bx.assert_equal(sim.run(x)[0], expected)

    in_forked_child(work)


def test_a_signal_that_raises_nothing_changes_nothing():
    model, x, expected = dense_layer(1, 1000, 200)
    rows = 20_000
    sim = bx.load(model.content, {0: (rows, 1000)}).compile(threads=2, cpu_path="portable")
    other = model.compile(threads=2)
    many, meanwhile = np.repeat(x, rows, axis=0), []
    with signalled(lambda *_: meanwhile.append(other.run(x)[0])):
        (output,) = sim.run(many)
    bx.assert_equal(output, np.repeat(expected, rows, axis=0))
    bx.assert_equal(meanwhile, [expected])


class TestWithState:
    @pytest.fixture
    def sim(self):
        draw = LiveDraw(1)
        return bx.load(draw.case("lstm", lstm_operator(draw), steps=1).model).compile()

    @pytest.fixture
    def steps(self, sim):
        return bx.Stimuli.random(sim.model, 3).take(0, 3)[0]

    def while_running(self, sim, steps, visit):
        """Calls `visit` in the midst of a run that is then interrupted. The state must be as before it."""
        expected = sim.run_many(steps)[0]
        sim.reset()
        sim.run(steps[0])

        def handler(*_):
            visit(expected)
            raise KeyboardInterrupt

        endless = np.broadcast_to(steps[0], (10**6, *steps[0].shape))
        with pytest.raises(KeyboardInterrupt), signalled(handler):
            sim.run_many(endless)
        bx.assert_equal(sim.run_many(steps[1:])[0], expected[1:])

    def test_another_thread_is_refused(self, sim, steps):
        def visit(_):
            for call, x in ((sim.run, steps[0]), (sim.trace, steps[0]), (sim.run_many, steps)):
                with ThreadPoolExecutor(1) as pool, pytest.raises(bx.InputError, match="another thread"):
                    pool.submit(call, x).result()

        self.while_running(sim, steps, visit)

    def test_a_forked_child_has_the_state_from_before_the_run(self, sim, steps):
        def visit(expected):
            in_forked_child(lambda: bx.assert_equal(sim.run_many(steps[1:])[0], expected[1:]))

        self.while_running(sim, steps, visit)


def test_fork_while_another_thread_has_the_pool():
    model, x, expected = dense_layer()
    sim, done = model.compile(threads=3), threading.Event()

    def keep_running():
        while not done.is_set():
            bx.assert_equal(sim.run(x)[0], expected)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(keep_running)
        try:
            for _ in range(10):
                in_forked_child(lambda: bx.assert_equal(sim.run(x)[0], expected))
        finally:
            done.set()
        running.result()


def test_threads_can_trace_different_layers_at_once():
    model = bx.load(MODEL)
    sim, (x,) = model.compile(threads=2), bx.Stimuli.random(model, 1).take(0, 1)
    alone = model.compile().trace_many(x).tensors
    with ThreadPoolExecutor(4) as pool:
        traces = list(pool.map(lambda turn: sim.trace_many(x, layers=[turn % 3]), range(24)))
    for turn, trace in enumerate(traces):
        (index,) = model.operators[turn % 3].outputs
        bx.assert_equal(trace.tensors[index], alone[index])
