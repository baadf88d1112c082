"""Our v3 files on our engine, against nncase's own simulator on the v5 files that they came from."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpukit.compiler.chain import Chain, Stage
from kpukit.compiler.graph import to_onnx
from kpukit.compiler.nncase import compile_v5, simulate_v5
from kpukit.compiler.refusals import Unsupported
from kpukit.compiler.repack import repack
from kpukit.compiler.scaling import fill_ranges
from kpukit.compiler.v5 import read_v5
from kpukit.core.errors import KpukitError
from kpukit.inference.model import Model
from kpukit.kmodel.shapes import Pool, Shape
from kpukit.kmodel.writer import write_chain

EMITTED = [pool for pool in Pool if pool != Pool.TOP_LEFT_4]  # nncase has no rule that makes that one


def stage(random, inputs, outputs, kernel=3, depthwise=False, name="conv", **others):
    shape = (inputs, 1) if depthwise else (outputs, inputs)
    weights = random.normal(0, (shape[1] * kernel**2) ** -0.5, (*shape, kernel, kernel))
    return Stage(name, weights, random.normal(0.1, 0.2, shape[0]), depthwise, **{"floor": -99, "ceiling": 99} | others)


def pictures_for(shape, random):
    noise = random.integers(0, 256, (2, *shape))
    return np.array([*noise, np.zeros(shape), np.full(shape, 255), noise[0] // 128 * 255], np.uint8)


@st.composite
def chains(draw, last_pool):
    """Drawn from the output backwards, so that every size is one that the chip can pool."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    height, width = draw(st.integers(4, 7)), draw(st.sampled_from([5, 4, 16, 17, 32, 33, 64, 65]))
    channels, stages = draw(st.integers(2, 9)), []
    for left in reversed(range(draw(st.sampled_from([3, 1, 2, 4])))):
        small = height <= 16 and width <= 100
        pool = last_pool if not stages else draw(st.sampled_from(EMITTED if small else [Pool.NONE]))
        pool = Pool.NONE if stages and pool == Pool.TOP_RIGHT_2 else pool
        depthwise = bool(left) and not pool and draw(st.booleans())
        inputs = channels if depthwise else draw(st.integers(2, 9) if left else st.sampled_from([3, 1]))
        kernel = 3 if depthwise else draw(st.sampled_from([3, 1]))
        activation = {"slope": draw(st.sampled_from([0.1, 0, 1])), "ceiling": draw(st.sampled_from([99, 0.5]))}
        stages.insert(0, stage(random, inputs, channels, kernel, depthwise, pool=pool, **activation))
        spare = 0 if pool in (Pool.TOP_LEFT_2, Pool.TOP_RIGHT_2) else draw(st.integers(0, pool.stride - 1))
        height, width, channels = height * pool.stride + spare, width * pool.stride + spare, inputs
    return Chain(Shape(channels, height, width), stages), random


def graph_for(chain):
    """No network of ours takes each window's top-right value, so that slice is added here."""
    *front, last = chain.stages
    if last.pool != Pool.TOP_RIGHT_2:
        return to_onnx(chain.stages, chain.input).SerializeToString()
    model = to_onnx([*front, Stage(**vars(last) | {"pool": Pool.NONE, "slope": 0})], chain.input)
    graph, (_, height, width) = model.graph, chain.shapes()[-1].input
    bounds = {"starts": [0, 1], "ends": [height, width], "axes": [2, 3], "steps": [2, 2]}
    graph.initializer.extend(onnx.numpy_helper.from_array(np.array(value), name) for name, value in bounds.items())
    graph.node.append(onnx.helper.make_node("Slice", [graph.output[0].name, *bounds], ["sliced"]))
    graph.value_info.append(graph.output.pop())
    graph.output.append(onnx.helper.make_tensor_value_info("sliced", 1, [1, *chain.shapes()[-1].output]))
    return model.SerializeToString()


@pytest.mark.parametrize("pool", EMITTED, ids=lambda pool: pool.name)
@settings(max_examples=3)
@given(data=st.data())
def test_random_chains_match_bit_for_bit(pool, data):
    chain, random = data.draw(chains(pool))
    pictures = pictures_for(chain.input, random)
    v5 = compile_v5(graph_for(chain), pictures[:1])  # the other pictures saturate
    program = read_v5(v5)
    assert [layer.shape.pool for layer in program.convolutions] == [stage.pool for stage in chain.stages]
    ours = Model(write_chain(program.convolutions, *program.output))
    theirs = simulate_v5(v5, pictures).outputs
    step, zero = program.output
    np.testing.assert_array_equal(
        *(np.rint((out - zero) / step) for out in (np.array([*map(ours.run, pictures)]), theirs))
    )


def test_a_repacked_network_gives_nncases_output_from_the_weights_we_chose():
    random = np.random.default_rng(0)
    stages = [stage(random, 3, 16, pool=Pool.TOP_LEFT_2, slope=0), stage(random, 16, 16, depthwise=True, slope=0)]
    chain = Chain(Shape(3, 24, 40), [*stages, stage(random, 16, 12, 1)])
    pictures = pictures_for(chain.input, random)
    scaled = fill_ranges(chain.stages, pictures)
    v5 = compile_v5(to_onnx(scaled.stages, chain.input).SerializeToString(), scaled.pictures)
    ours, theirs = Model(repack([v5], chain, np.ones(12), np.zeros(12))), simulate_v5(v5, pictures)

    # The same bytes. nncase's simulator rounds twice to make floats of them, where the firmware and ours round once.
    step, _ = read_v5(v5).output
    last_place = np.spacing(np.float32(255 * step))
    np.testing.assert_allclose([ours.run(picture) for picture in pictures], theirs.outputs, rtol=0, atol=last_place)
    assert theirs.seconds.shape == (len(pictures),)
    for asked, stored in zip(scaled.stages, ours.kmodel.convolutions, strict=True):
        steps = 127.5 * asked.weights / abs(asked.weights).max(axis=(1, 2, 3), keepdims=True)
        np.testing.assert_array_equal(stored.weights.astype(int) - 128, np.floor(steps + 1e-3))


@pytest.mark.parametrize(
    ("middle", "size"),
    [({"kernel": 5}, 8), ({"depthwise": True, "pool": Pool.MAX_2}, 8), ({"pool": Pool.TOP_LEFT_2}, 9)],
)
@pytest.mark.parametrize("after", [0, 1])
def test_work_left_on_the_cpu_names_the_layer(middle, size, after):
    random = np.random.default_rng(0)
    stages = [stage(random, 3, 4), stage(random, 4, 4, name="culprit", **middle), *[stage(random, 4, 4)] * after]
    chain = Chain(Shape(3, size, size), stages)
    v5 = compile_v5(graph_for(chain), pictures_for(chain.input, random))
    with pytest.raises(Unsupported, match=r"'culprit'.*CPU"):
        repack([v5], chain, np.ones(4), np.zeros(4))


def test_a_failure_inside_nncase_is_one_message():
    with pytest.raises(KpukitError, match="nncase could not compile"):
        compile_v5(b"not a network", np.zeros((1, 3, 8, 8), np.uint8))


def test_the_vendors_face_network_repacks(shared):
    v5 = (shared / "kmodels" / "face.v5.kmodel").read_bytes()
    program, picture = read_v5(v5), np.random.default_rng(0).integers(0, 256, (3, 240, 320), np.uint8)
    ours = Model(write_chain(program.convolutions, *program.output)).run(picture)
    np.testing.assert_allclose(ours, simulate_v5(v5, picture[None]).outputs[0], atol=program.output[0] / 100)
