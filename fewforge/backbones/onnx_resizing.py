"""Pillow's resizing as an ONNX graph that takes pictures of any size.

The Resize operator has neither Pillow's box nor its Lanczos filter, and runtimes differ in its antialiasing. Each
function under `script` is compiled to ONNX operators, so it can use only those and arithmetic.
"""

import math
from typing import Any

import onnx
from onnx import TensorProto
from onnxscript import DOUBLE, UINT8, ir, optimizer, script
from onnxscript import opset20 as op
from PIL import Image

from fewforge.media.images import Preprocess

# Neighbouring output pixels read nearly the same input pixels, so this many share one matrix product.
PIXELS_PER_BLOCK = 16
# Pillow 13 resizes the width first, unless the height loses over this many times as many pixels. It rounds in between.
TALL_RATIO = 2
# Pillow's weights are whole multiples of one over this.
WEIGHT_STEPS = 2.0**22
BICUBIC_A = -0.5
PI = math.pi

Bytes: Any = UINT8[...]
Doubles: Any = DOUBLE[...]


@script(default_opset=op)
def bilinear(distance: Doubles) -> Doubles:
    return 1.0 - distance


@script()
def bicubic(distance: Doubles) -> Doubles:
    near = distance * distance * (distance * BICUBIC_A + distance * 2.0 - BICUBIC_A - 3.0) + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * BICUBIC_A
    return op.Where(distance < 1.0, near, far)


@script()
def lanczos(distance: Doubles) -> Doubles:
    angle = op.Max(distance, 1e-9) * PI
    return 3.0 * op.Sin(angle) * op.Sin(angle / 3.0) / (angle * angle)


# Each filter's radius, and its weight at a distance within that.
FILTERS = {
    Image.Resampling.BILINEAR.value: (1.0, bilinear),
    Image.Resampling.BICUBIC.value: (2.0, bicubic),
    Image.Resampling.LANCZOS.value: (3.0, lanczos),
}


def resizing_graph(steps: Preprocess, output: str) -> onnx.ModelProto:
    """From `image`, (H, W, 3) bytes, to `output`, the (crop, crop, 3) bytes that `steps` gives."""
    crop, resize, keeps_shape = steps.crop, list(steps.resize), len(steps.resize) == 1
    radius, kernel = FILTERS[steps.resample]
    padded_crop = math.ceil(crop / PIXELS_PER_BLOCK) * PIXELS_PER_BLOCK
    block_shape, result_shape, crop_end = [-1, PIXELS_PER_BLOCK, 1], [padded_crop, -1, 3], [crop]

    @script()
    def resampled(lines: Bytes, start: DOUBLE, scale: DOUBLE) -> Bytes:
        """(L, M, 3) to (crop, M, 3). The crop begins at `start`, and each of its pixels covers `scale` lines."""
        length = op.Cast(op.Shape(lines, end=1), to=TensorProto.DOUBLE)
        outputs = op.Cast(op.Min(op.Range(0, padded_crop, 1), op.Sub(crop, 1)), to=TensorProto.DOUBLE)
        centres = op.Reshape(start + (outputs + 0.5) * scale, block_shape)
        stretch = op.Max(scale, 1.0)  # Widening the filter as the picture shrinks is what antialiases it.
        span = op.Cast(scale * PIXELS_PER_BLOCK + 2.0 * stretch * radius + 2.0, to=TensorProto.INT64)
        first = op.Floor(op.Slice(centres, [0], [1], [1]) - stretch * radius)
        inputs = first + op.Cast(op.Range(0, span, 1), to=TensorProto.DOUBLE)

        distances = op.Abs(inputs + 0.5 - centres) / stretch
        weights = op.Where((distances < radius) & (inputs >= 0.0) & (inputs < length), kernel(distances), 0.0)
        weights = op.Round(weights / op.ReduceSum(weights, [2]) * WEIGHT_STEPS) / WEIGHT_STEPS

        rows = op.Cast(op.Min(op.Max(op.Squeeze(inputs, [1]), 0.0), length - 1.0), to=TensorProto.INT64)
        pixels = op.Cast(op.Gather(op.Flatten(lines), rows), to=TensorProto.FLOAT)
        values = op.Reshape(op.MatMul(op.Cast(weights, to=TensorProto.FLOAT), pixels), result_shape)
        return op.Cast(op.Clip(op.Floor(op.Slice(values, [0], crop_end) + 0.5), 0.0, 255.0), to=TensorProto.UINT8)

    @script()
    def turned(pixels: Bytes) -> Bytes:
        return op.Transpose(pixels, perm=[1, 0, 2])

    @script()
    def resized(image: Bytes) -> Bytes:
        sides = op.Shape(image, end=2)
        sizes = op.Where(keeps_shape, sides * resize / op.ReduceMin(sides), resize)
        scales = op.Cast(sides, to=TensorProto.DOUBLE) / op.Cast(sizes, to=TensorProto.DOUBLE)
        starts = op.Round(op.Cast(sizes - crop, to=TensorProto.DOUBLE) / 2.0) * scales
        lost = sides - crop
        if (lost[0] > 0) & (lost[0] > lost[1] * TALL_RATIO):
            low = resampled(image, starts[0], scales[0])
            picture = turned(resampled(turned(low), starts[1], scales[1]))
        else:
            narrow = turned(resampled(turned(image), starts[1], scales[1]))
            picture = resampled(narrow, starts[0], scales[0])
        return picture

    model = resized.to_model_proto(input_types=[UINT8["height", "width", 3]], output_types=[UINT8[crop, crop, 3]])
    return _with_own_names(optimizer.optimize(model), output)


def _with_own_names(proto: onnx.ModelProto, output: str) -> onnx.ModelProto:
    """So that several such graphs can stand in one. `onnx.compose` misses the outer names that a branch uses."""
    model = ir.from_proto(proto)
    for graph in model.graphs():
        for named in (*graph, *graph.initializers.values(), *(value for node in graph for value in node.outputs)):
            named.name = f"{output}.{named.name}"
    model.graph.outputs[0].name = output
    return ir.to_proto(model)
