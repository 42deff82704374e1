"""A model as one ONNX file, from a picture's bytes to probabilities.

The graph is traced from the model's own networks and predictor, and compared with them before it is written.
"""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewforge.backbones import Backbone
from fewforge.backbones.base import Encoder
from fewforge.backbones.extraction import extract_features
from fewforge.backbones.ranks import placed
from fewforge.errors import InputError, import_extra
from fewforge.media.images import Preprocess
from fewforge.model.predictor import Predictor
from fewforge.utils.files import written_whole
from fewforge.utils.sharing import network_name
from fewforge.utils.versions import package_version

if TYPE_CHECKING:
    from fewforge.model.classifier import Classifier

INPUT, OUTPUTS = "image", ("probabilities", "familiar", "features")
PRODUCER = "fewforge"
OPSET = 20
# Protocol buffers, which ONNX files are, end at 2 GiB. The rest is left for the graph.
MAX_WEIGHT_BYTES = 2**31 - 2**24
# The heights and widths of the pictures on which the file must answer as the model does.
CHECKED_SIZES = ((37, 53), (301, 260))
# A few pixels round the other way in the graph, which moves the features and the probabilities a little.
FEATURE_TOLERANCE, PROBABILITY_TOLERANCE = 0.01, 0.002
USE_A_BUNDLE = "Ship it with `export --bundle DIR`, which takes any model."


def write_onnx(model: "Classifier", path: Path, replace: bool = False) -> None:
    """Write the file whole or not at all. Without `replace`, only an earlier export is overwritten."""
    for package in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(package, "onnx")
    if path.is_dir() or (path.exists() and not replace and not _is_replaceable(path)):
        raise InputError(f"{path} exists and is no ONNX file from fewforge, so it is left alone. Choose another name.")
    if model.contents.encoders.backbone is None:
        raise InputError(f"This model has no backbone, so there is no way from pixels to its features. {USE_A_BUNDLE}")
    backbone, predictor = _in_float32(model.network), model._predictor()
    features = extract_features(backbone, _checked_pictures(), cache=False)
    model.contents.encoders.check_width(features.shape[1])

    with _quietly():
        graph = _exported(backbone, predictor)
    graph.producer_name, graph.producer_version = PRODUCER, package_version()
    metadata = {
        "classes": json.dumps(model.classes_.tolist()),
        "backbone": network_name(backbone.name),
        "least_side": str(max(max(encoder.preprocess.resize) for encoder in backbone.encoders)),
    }
    for key, value in metadata.items():
        graph.metadata_props.add(key=key, value=value)
    with written_whole(path) as partial:
        partial.write_bytes(graph.SerializeToString())
        del graph
        _check_answers(partial, model, features)


def _is_replaceable(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    if not path.is_file() or path.stat().st_size >= 2**31:
        return False
    try:
        return not path.stat().st_size or onnx.load(path, "protobuf", False).producer_name == PRODUCER
    except DecodeError:
        return False


def _in_float32(backbone: Backbone) -> Backbone:
    """A copy on the CPU, so that the model's own backbone stays as it is."""
    backbone = copy.copy(backbone)
    backbone.encoders = list(map(copy.copy, backbone.encoders))
    for encoder in backbone.encoders:
        _check_exportable(encoder)
    return placed(backbone, torch.device("cpu"), "32-true")


def _check_exportable(encoder: Encoder) -> None:
    from fewforge.backbones.onnx_resizing import FILTERS

    if encoder.clip_frames:
        raise InputError(f"{encoder.name} reads video clips, and an ONNX file takes one picture. {USE_A_BUNDLE}")
    has_own_steps = type(encoder).prepare is not Encoder.prepare or type(encoder).__call__ is not Encoder.__call__
    if has_own_steps or encoder.preprocess.resample not in FILTERS:
        raise InputError(f"{encoder.name} prepares its pixels in a way that the ONNX file lacks. {USE_A_BUNDLE}")


def _traced(backbone: Backbone, predictor: Predictor, sizes: list[Preprocess]) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """All that follows resizing, as a graph of plain operators, and its input: a picture for each of `sizes`."""
    from torch.fx.experimental.proxy_tensor import make_fx

    def answer(*pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(crop, crop, 3) bytes each, to (C,) probabilities, () false for "none of these", and (D,) features."""
        parts = []
        for encoder in backbone.encoders:
            pixels = pictures[sizes.index(encoder.preprocess)].float()
            normalised = (pixels / 255 - torch.tensor(encoder.mean)) / torch.tensor(encoder.std)
            parts.append(encoder.network(normalised[None].movedim(-1, 1)).float())
        features = backbone.join(parts)
        probabilities = predictor.probabilities(features)
        return probabilities[0].float(), predictor.familiar(features)[0], features[0]

    blanks = tuple(torch.zeros(steps.crop, steps.crop, 3, dtype=torch.uint8) for steps in sizes)
    # A trace on real tensors can read the model's own, such as the widths of its views, as plain numbers.
    graph = make_fx(answer, _plain_operators(), _error_on_data_dependent_ops=False)(*blanks)
    return graph.eval(), blanks


def _plain_operators() -> dict[Any, Any]:
    """Stand-ins for the operator of `fast_linear`, which ONNX lacks, and for `any`, which it makes true of nothing."""

    def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, then: str, _: Any, approximate: str) -> Tensor:
        outputs = F.linear(inputs, weight, bias)
        return F.gelu(outputs, approximate=approximate) if then == "gelu" else outputs

    def any_along(values: Tensor, dim: int, keepdim: bool = False) -> Tensor:
        return values.bool().float().sum(dim, keepdim) > 0

    operators: dict[Any, Any] = {torch.ops.aten.any.dim: any_along}
    if torch.backends.mkldnn.is_available():
        operators[torch.ops.mkldnn._linear_pointwise.default] = linear
    return operators


def _exported(backbone: Backbone, predictor: Predictor) -> Any:
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    sizes = list(dict.fromkeys(encoder.preprocess for encoder in backbone.encoders))
    try:
        with torch.no_grad():
            program: Any = torch.onnx.export(
                *_traced(backbone, predictor, sizes), output_names=OUTPUTS, opset_version=OPSET, verbose=False
            )
    except RuntimeError as error:  # The tracer's and the exporter's errors all derive from it.
        raise InputError(
            f"{backbone.name} could not be turned into an ONNX graph ({type(error).__name__}; --debug shows why). "
            f"{USE_A_BUNDLE}"
        ) from error
    if sum(weight.const_value.nbytes for weight in program.model.graph.initializers.values()) > MAX_WEIGHT_BYTES:
        raise InputError(f"{backbone.name} is too large for one ONNX file, which holds 2 GiB. {USE_A_BUNDLE}")
    ClearMetadataAndDocStringPass()(program.model)  # The exporter's notes hold the paths of source files.
    return _with_resizing(program.model_proto, sizes)


def _with_resizing(model: Any, sizes: list[Preprocess]) -> Any:
    """Feed each of the graph's inputs from the one picture. `onnx.compose` would copy the weights several times."""
    from fewforge.backbones.onnx_resizing import resizing_graph

    graph, nodes = model.graph, []
    for steps, picture in zip(sizes, graph.input, strict=True):
        part = resizing_graph(steps, picture.name).graph
        nodes += part.node
        graph.initializer.extend(part.initializer)
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    graph.value_info.extend(graph.input)
    del graph.input[:]
    graph.input.extend(part.input)
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own workings, on which no user can act."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(earlier)


def _checked_pictures() -> list[np.ndarray]:
    grids = (np.mgrid[:height, :width] for height, width in CHECKED_SIZES)
    return [np.stack([4 * rows, 4 * columns, rows * columns], 2).astype(np.uint8) for rows, columns in grids]


def _check_answers(file: Path, model: "Classifier", expected: Tensor) -> None:
    """A trace records one way through the code, so it could be wrong for other pictures without any error."""
    import onnxruntime

    name = model.network.name
    try:
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        answers = [session.run(None, {INPUT: picture}) for picture in _checked_pictures()]
    except Exception as error:  # The errors of onnxruntime have no base class of their own.
        raise InputError(f"onnxruntime cannot run {name} ({error}). {USE_A_BUNDLE}") from error
    probabilities, familiar, features = map(np.stack, zip(*answers, strict=True))
    if not (
        np.linalg.norm(features - expected.numpy()) <= FEATURE_TOLERANCE * np.linalg.norm(features)
        and np.allclose(probabilities, model.predict_proba(features), atol=PROBABILITY_TOLERANCE)
        and np.array_equal(familiar, model.is_familiar(features))
    ):
        raise InputError(f"As an ONNX graph, {name} does not answer as the model does. {USE_A_BUNDLE}")
