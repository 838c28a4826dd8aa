"""Compares ONNX models with ONNX Runtime, or with OpenVINO. It needs the `oracles` extra.

python -m benchmarks.onnx_runtime [--only resnet50 ...] [--peer openvino] [--folder FOLDER] [--threads 2] [--pairs 7]
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from platformdirs import user_cache_path

import ggjit as gg
from benchmarks.method import PAUSE, compare, print_headings, print_row, timed
from benchmarks.onnx_models import SENTENCE_DIMS, exported, minilm
from benchmarks.onnx_zoo import ZOO, Model, path_of
from ggjit.backends.cpu.limits import Gauge
from ggjit.graph.dims import evaluate

MODELS = ("minilm", "resnet50", "mobilenetv2", "vit", *ZOO)
_PRODUCTS = ("matmul", "linear", "conv2d", "attention")
_MOST_ERROR = 1e-9  # squared, and relative to the peer's result
random = np.random.default_rng(0)


def calls(name: str) -> Iterator[tuple[str, dict[str, np.ndarray], dict[str, int]]]:
    """A label, the inputs and the live sizes of each call."""
    if name != "minilm":
        yield "1 image", {"pixels": random.standard_normal((1, 3, 224, 224), np.float32)}, {}
        return
    for shape in ((1, 16), (8, 128)):
        ids = random.integers(1000, 30000, shape)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        yield "{} × {} tokens".format(*shape), inputs, dict(zip(SENTENCE_DIMS, shape, strict=True))


def onnx_runtime(path: Path, threads: int) -> Callable[[dict[str, np.ndarray]], np.ndarray]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def openvino(path: Path, threads: int) -> Callable[[dict[str, np.ndarray]], np.ndarray]:
    sys.modules["openvino_telemetry"] = None  # so that it reports nothing to its makers
    import openvino as ov

    model = ov.Core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"})
    return lambda inputs: model(inputs)[0]


PEERS = {"onnxruntime": onnx_runtime, "openvino": openvino}


def checked_error(what: str, got: np.ndarray, want: np.ndarray) -> float:
    assert got.shape == want.shape, f"{what}: the shapes {got.shape} and {want.shape} differ"
    error = np.sum((got - want) ** 2, dtype=float) / np.sum(want**2, dtype=float)
    assert error <= _MOST_ERROR, f"{what}: the results differ by {error:.1e}"
    return error


def errors_in_parts(model: Model, path: Path, threads: int) -> Iterator[float]:
    """Cuts the model before each node that magnifies errors. ONNX Runtime computes each part from our values."""
    proto = onnx.load(path)
    graph, readers = proto.graph, [*filter(model.magnifies, proto.graph.node)]
    cuts = {node.input[0]: f"our {node.input[0]}" for node in readers}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    plan = gg.compile(gg.load_onnx(proto, model.dims), devices=["cpu"], threads=threads)
    graph.input.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in cuts.values())
    for node in readers:
        node.input[0] = cuts[node.input[0]]
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    for label, inputs in model.calls.items():
        ours = plan(**inputs)
        theirs = session.run([*ours], inputs | {given: ours[name] for name, given in cuts.items()})
        for (name, got), want in zip(ours.items(), theirs, strict=True):
            yield checked_error(f"{label}, {name}", got, want)


def report(name: str, options: argparse.Namespace, gauge: Gauge) -> None:
    if model := ZOO.get(name):
        path, dims = path_of(name, options.folder), model.dims
        cases = [(label, inputs, None) for label, inputs in model.calls.items()]
    else:
        path, dims = (minilm(), SENTENCE_DIMS) if name == "minilm" else (exported(name, options.folder), {})
        cases = list(calls(name))
    graph = gg.load_onnx(path, dims)
    plan = gg.compile(graph, devices=["cpu"], threads=options.threads)
    run = PEERS[options.peer](path, options.threads)
    if model and model.magnifies:
        errors = [*errors_in_parts(model, path, options.threads)]
    else:
        errors = [checked_error(f"{name}, {label}", next(iter(plan(**x).values())), run(x)) for label, x, _ in cases]
    if model:
        cases, errors = cases[-1:], [max(errors)]
    for (label, inputs, sizes), error in zip(cases, errors, strict=True):
        result = compare(timed(lambda x=inputs: plan(**x)), timed(lambda x=inputs: run(x)), options.pairs)
        share = ""
        if sizes is not None:
            flops = sum(evaluate(node.flops, sizes) for node in graph.nodes if node.op in _PRODUCTS)
            time.sleep(PAUSE)
            share = f"{flops / 1e9 / result.ours / gauge.read().gflops:.0%}"
        print_row(
            name, label, result, f"{result.ours * 1e3:.2f} ms", f"{result.peer * 1e3:.2f} ms", f"{error:.0e}", share
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument(
        "--folder", type=Path, default=user_cache_path("ggjit-benchmarks"), help="where exports are kept"
    )
    parser.add_argument("--peer", choices=PEERS, default="onnxruntime")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=7)
    options = parser.parse_args()
    gauge = Gauge(options.threads)
    print(f"{gauge.read()}; {options.peer} {version(options.peer)}")
    print_headings("Model", "Call", "Ratio (range)", "ggjit", options.peer, "Error", "Our share of the FMA rate")
    for name in options.only:
        report(name, options, gauge)


if __name__ == "__main__":
    main()
