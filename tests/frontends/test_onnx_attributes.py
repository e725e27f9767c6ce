"""Random attributes of ONNX's operators at several opsets: the Graph must mean what ONNX Runtime computes."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import by_onnx_runtime

import tilewright as tw
from tilewright.frontends import import_model

AUTO_PADS = ("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.one(11, 13, 18, 19, 22)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, least, greatest, count=2):
        return self.rng.integers(least, greatest + 1, count).tolist()

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def image(self):
        return self.floats(1, 2, *self.ints(4, 7))

    def window(self, dilates):
        attributes = {"strides": self.ints(1, 3), "auto_pad": self.one(*AUTO_PADS)}
        if attributes["auto_pad"] == "NOTSET":
            attributes["pads"] = self.ints(0, 1, 4)
            attributes |= {"dilations": self.ints(1, 2)} if dilates else {}
        return attributes


def convolution(d):
    group = d.one(1, 2)
    return "Conv", [d.image(), d.floats(4, 2 // group, *d.ints(1, 3))], d.window(True) | {"group": group}


def transposed_convolution(d):
    attributes = d.window(True) | {"group": d.one(1, 2)}
    attributes["output_padding"] = [d.one(0, stride - 1) for stride in attributes["strides"]]
    if "pads" not in attributes and d.one(False, True):
        attributes["output_shape"] = d.ints(5, 12)
    # With a kernel shorter than its stride, ONNX Runtime gives less than the specified size for "SAME".
    least = 3 if attributes["auto_pad"].startswith("SAME") else 1
    return "ConvTranspose", [d.image(), d.floats(2, 2, *d.ints(least, 4))], attributes


def pooling(d):
    operator = d.one("MaxPool", "AveragePool", "LpPool")
    is_recent = operator == "MaxPool" or d.opset >= 19
    attributes = d.window(is_recent) | {"kernel_shape": d.ints(2, 3)}
    if is_recent or operator == "AveragePool":
        attributes["ceil_mode"] = d.one(0, 1)
    own = {"AveragePool": {"count_include_pad": d.one(0, 1)}, "LpPool": {"p": d.one(1, 2, 3)}}
    return operator, [d.image()], attributes | own.get(operator, {})


def resizing(d):
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    mode = d.one("nearest", "linear", "cubic")
    if d.opset == 11:
        modes.append("tf_half_pixel_for_nn")
    elif d.opset >= 19 and mode != "nearest":  # whose ties depend on the order of roundings
        modes.append("half_pixel_symmetric")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": d.one(*modes),
        "nearest_mode": d.one("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "cubic_coeff_a": d.one(-0.75, -0.5),
    }
    attributes["exclude_outside"] = d.one(0, 1) if mode == "cubic" else 0
    none, scales = np.zeros(0, "f"), np.float32([1, 1, d.one(0.3, 0.6, 1.5, 1.7), d.one(0.5, 1, 1.1, 2, 2.3)])
    target = d.one([scales], [none, np.int64([1, 2, *d.ints(1, 15)])])
    return "Resize", [d.image(), none, *target], attributes


def resizing_further(d):
    """Antialiasing, keeping the aspect ratio, and cropping."""
    d.opset, none = 19, np.zeros(0, "f")
    attributes = {"mode": d.one("linear", "cubic"), "axes": [2, 3], "extrapolation_value": 9.0}
    own = d.one(
        {"antialias": 1, "exclude_outside": d.one(0, 1)},
        {"keep_aspect_ratio_policy": d.one("not_larger", "not_smaller")},
        {"coordinate_transformation_mode": "tf_crop_and_resize"},
    )
    ends = d.floats(4) / 4 + np.float32([0.2, 0.2, 0.8, 0.8])
    return "Resize", [d.image(), ends, none, np.int64(d.ints(2, 9))], attributes | own


def sampling(d):
    d.opset, rank = d.one((16, 2), (20, 2), (20, 3), (22, 2))
    mode = d.one("nearest", "linear", *(["cubic"] if rank == 2 else []))
    attributes = {
        "mode": f"bi{mode}" if d.opset == 16 and mode != "nearest" else mode,
        "padding_mode": d.one("zeros", "border", "reflection"),
        "align_corners": d.one(0, 1),
    }
    grid = d.floats(2, *d.ints(2, 4, rank), rank) * 2
    return (
        "GridSample",
        [d.floats(2, 3, *d.ints(2, 5, rank)), d.one(grid, (grid * 4).round() / 4)],
        attributes,
    )


def regions(d):
    d.opset = d.one(11, 16)
    attributes = {"output_height": 2, "output_width": 3, "sampling_ratio": d.one(1, 2), "spatial_scale": 0.5}
    if d.opset == 16:
        attributes["coordinate_transformation_mode"] = d.one("half_pixel", "output_half_pixel")
    corners = d.floats(3, 2) * 4 + 2
    boxes = np.hstack([corners, corners + np.abs(d.floats(3, 2)) * 6])
    return "RoiAlign", [d.floats(2, 3, 5, 6), boxes, np.int64(d.ints(0, 1, 3))], attributes


def placed_windows(d):
    d.opset, sizes, lengths = 19, d.ints(1, 3), d.ints(5, 7)
    window = {"strides": d.ints(1, 3), "dilations": d.ints(1, 2), "pads": d.ints(0, 2, 4)}
    strides, dilations, pads = map(np.array, window.values())
    counts = (lengths + pads[:2] + pads[2:] - dilations * (np.array(sizes) - 1) - 1) // strides + 1
    taps, groups = np.prod(sizes), {"group": d.one(1, 2), "offset_group": 2}
    deforming = [d.floats(2, 4 * taps, *counts), d.floats(6), d.floats(2, 2 * taps, *counts)]
    return d.one(
        ("Col2Im", [d.floats(2, 3 * taps, counts.prod()), np.int64(lengths), np.int64(sizes)], window),
        (
            "DeformConv",
            [d.floats(2, 4, *lengths), d.floats(6, 4 // groups["group"], *sizes), *deforming],
            window | groups,
        ),
    )


def signals(d):
    d.opset, parts, length = d.one(17, 20), d.one(1, 2), np.array(d.one(4, 7, 8))
    x, onesided, axis = (
        d.floats(2, 6, 9, parts),
        {"onesided": d.one(0, 1) if parts == 1 else 0},
        d.one(1, 2, -2),
    )
    return d.one(
        ("DFT", [x, length], onesided | {"axis": axis})
        if d.opset == 17
        else ("DFT", [x, length, np.array(axis)], onesided),
        (
            "STFT",
            [d.floats(2, 20, 1), np.array(d.one(1, 3)), d.floats(length.item()), length],
            {"onesided": d.one(0, 1)},
        ),
        ("ReverseSequence", [x, np.int64(d.ints(1, 6))], {"batch_axis": 0, "time_axis": 1}),
    )


def padding(d):
    mode = d.one("constant", "edge", "reflect", *(["wrap"] if d.opset >= 19 else []))
    return "Pad", [d.floats(5, 6), np.int64(d.ints(-1, 2, 4)), d.floats()], {"mode": mode}


def slicing(d):
    starts, ends = np.int64(d.ints(-8, 8)), np.int64(d.ints(-8, 8))
    steps = np.int64([d.one(-2, -1, 1, 3), d.one(-1, 1, 2)])
    return "Slice", [d.floats(5, 6), starts, ends, np.int64(d.one([0, 1], [-1, 0])), steps], {}


def reduction(d):
    operator = "Reduce" + d.one("Sum", "Mean", "Max", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    axes, attributes = d.one([0], [-1, 0], [1], []), {"keepdims": d.one(0, 1)}
    if d.opset < (13 if operator == "ReduceSum" else 18):
        return operator, [d.floats(2, 3, 4)], attributes | ({"axes": axes} if axes else {})
    return operator, [d.floats(2, 3, 4), np.int64(axes)], attributes | {"noop_with_empty_axes": d.one(0, 1)}


def along_an_axis(d):
    x, axis = d.floats(2, 3, 4).round(), d.one(-3, -1, 0, 1)
    ties = {"select_last_index": d.one(0, 1)} if d.opset >= 12 else {}
    return d.one(
        (d.one("Softmax", "LogSoftmax", "Hardmax", "Flatten"), [x], d.one({}, {"axis": axis})),
        (d.one("ArgMax", "ArgMin"), [x], {"axis": axis, "keepdims": d.one(0, 1), **ties}),
        ("CumSum", [x, np.array(axis)], {"exclusive": d.one(0, 1), "reverse": d.one(0, 1)}),
        ("LpNormalization", [x], {"axis": axis, "p": d.one(1, 2)}),
        ("GatherElements", [x, np.int64(d.ints(-2, 1, 4)).reshape(2, 1, 2)], {"axis": axis}),
        ("OneHot", [x, np.float32(2), np.float32([3, 5])], {"axis": axis}),
    )


def layer(d):
    a, b = d.one(0, 1), d.one(0, 1)
    factors = {"alpha": d.one(1.0, 0.5), "beta": d.one(0.0, 1.0, 2.0), "transA": a, "transB": b}
    return d.one(
        ("Gemm", [d.floats(3, 3), d.floats(3, 3), d.floats(*d.one((), (3,), (3, 1)))], factors),
        ("LRN", [d.floats(1, 5, 2, 2)], {"size": d.one(1, 3, 5), "alpha": 0.5, "beta": d.one(0.5, 0.75)}),
        ("DepthToSpace", [d.floats(1, 8, 2, 3)], {"blocksize": 2, "mode": d.one("DCR", "CRD")}),
        (d.one("Elu", "Selu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu"), [d.floats(9)], {"alpha": 1.5}),
        ("InstanceNormalization", [d.image(), d.floats(2), d.floats(2)], {"epsilon": 0.1}),
    )


def model_with(opset, operator, operands, attributes):
    """The first operand is an input, and the others are constants."""
    names = [f"x{position}" for position in range(len(operands))]
    graph = helper.make_graph(
        [helper.make_node(operator, names, ["y"], **attributes)],
        operator,
        [helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, operands[0].shape)],
        [onnx.ValueInfoProto(name="y")],
        [
            numpy_helper.from_array(np.asarray(x), name)
            for x, name in zip(operands[1:], names[1:], strict=True)
        ],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


@pytest.mark.parametrize(
    "family",
    [
        convolution,
        transposed_convolution,
        pooling,
        resizing,
        resizing_further,
        sampling,
        regions,
        placed_windows,
        signals,
        padding,
        slicing,
        reduction,
        along_an_axis,
        layer,
    ],
)
def test_random_attributes_mean_what_they_do_in_onnx_runtime(family):
    compared, wrong = 0, []
    for seed in range(100):
        draw = Draw(seed)
        operator, operands, attributes = family(draw)
        model = model_with(draw.opset, operator, operands, attributes)
        try:
            (wanted,) = by_onnx_runtime(model, x0=operands[0])
        except Exception:  # the attributes do not suit the operands
            continue
        try:
            (got,) = import_model(model).graph.evaluate(operands[0])
        except tw.UnsupportedError:
            continue
        compared += 1
        if got.shape != wanted.shape or not np.allclose(got, wanted, 1e-4, 1e-4):
            constants = [x.tolist() for x in operands[1:] if x.size <= 4]
            shapes = f"{operands[0].shape} gives {got.shape} for {wanted.shape}"
            wrong.append(f"{operator} at opset {draw.opset}, {attributes}, {constants}: {shapes}")
    assert not wrong, "\n".join(wrong)
    assert compared >= 60
