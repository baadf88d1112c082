"""The ReLU of a fully connected layer, which MaixPy leaves out, and the layers that kpukit writes in its place."""

import numpy as np
import pytest

import kpukit
from kpukit.inference.model import Model
from kpukit.kmodel import idioms, kpu_copies
from kpukit.kmodel.assembly import Assembly
from kpukit.kmodel.layers import F32, Dequantize, FullyConnected, Tensor
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write
from support import models
from support.forward import Forward, forward_on_firmware
from support.real import real

SUMS = np.array([-3e6, -2, -1e-3, 0, 1e-3, 0.7, 5.999, 6.5, 1234.567, 3e6])


def dense_relus():
    """A stranger's model whose dense layer has a ReLU, and two of ours. Each gives `SUMS` before its activation."""
    first = models.convolution(Shape(3, 8, 8), np.eye(1, 3, dtype=int))
    weights = np.zeros((len(SUMS), 64))
    ours = []
    for activation in "relu", "relu6":
        model = Assembly()
        _, address = kpu_copies.convolve(model, first, model.new_array(), download=True)
        address, _ = idioms.fully_connected(
            model, model.run(Dequantize, address, 64, 1, 0), weights, SUMS, 255, activation
        )
        kpu_copies.break_up_cpu_runs(model)
        ours.append(model.write([Tensor(address, Shape(len(SUMS)), F32)]))
    convolution, dequantize, dense, *_ = parse(ours[0]).layers
    with_relu = FullyConnected(dense.source, dense.target, 64, len(SUMS), 1, dense.data)
    return [write([convolution, dequantize, with_relu]), *ours]


@pytest.mark.parametrize("runs_on", ["simulator", "minimum", "canmv"])
def test_our_relus_work_everywhere_and_a_stranger_s_only_on_canmv(runs_on):
    picture = np.zeros((3, 8, 8), np.uint8)
    if runs_on == "simulator":
        found = [Model(file).run(picture) for file in dense_relus()]
    else:
        jobs = [Forward(file, [picture], [(F32, len(SUMS))]) for file in dense_relus()]
        found = [result.outputs for result in forward_on_firmware(jobs, real(runs_on))]
    stranger, relu, relu6 = map(np.ravel, found)
    np.testing.assert_allclose(stranger, SUMS.clip(0) if runs_on == "canmv" else SUMS, rtol=1e-7)
    np.testing.assert_allclose(relu, SUMS.clip(0), rtol=2e-7, atol=2**-16)
    np.testing.assert_allclose(relu6, SUMS.clip(0, 6), atol=2e-6)


def test_inspect_names_a_relu_that_maixpy_leaves_out():
    stranger, ours, _ = (" ".join(kpukit.inspect(Model(file)).notes) for file in dense_relus())
    assert "MaixPy leaves out the ReLU of layer 2" in stranger
    assert "ReLU" not in ours
