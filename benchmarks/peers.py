"""The engine and its peers behind one interface. Each imports its library only when used."""

import os
import subprocess
from collections import Counter
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from benchmarks.timing import SECONDS_TO_SPEED_UP, Work
from benchmarks.worker import Fields, Unavailable
from benchmarks.workloads import Array, Case, Feeds

Precision = Literal["float32", "float16"]


class Peer:
    """One loaded model."""

    title: str
    about: Fields  # Versions and hardware, for the report.
    tolerance = 1e-3
    warm_up_seconds = SECONDS_TO_SPEED_UP

    def __init__(self, case: Case, precision: Precision) -> None:
        raise NotImplementedError

    @staticmethod
    def supports(case: Case) -> bool:
        return True

    def run(self, feeds: Feeds) -> Array:
        """From numpy to numpy."""
        raise NotImplementedError

    def resident(self, feeds: Feeds) -> Work | None:
        """A call that leaves inputs and output on the GPU and waits for it, if there is one."""
        return None


class Engine(Peer):
    title = "webgl-engine"

    def __init__(self, case: Case, precision: Precision) -> None:
        import webgl_engine as we

        self.tolerance = {"float32": 1e-4, "float16": 2e-2}[precision]
        self.device = we.Device()  # Its own, so that the counts are this model's alone.
        self.session = we.InferenceSession(
            case.file(".onnx"), device=self.device, precision=precision, fallback="error"
        )
        self.about = {"device": self.device.renderer, "precision": precision}

    def run(self, feeds: Feeds) -> Array:
        return np.asarray(self.session.run(None, feeds)[0])

    def resident(self, feeds: Feeds) -> Work:
        import webgl_engine as we

        tensors = {name: we.Tensor(array).to(self.device) for name, array in feeds.items()}

        def run() -> None:
            self.session.run_tensors(None, tensors)
            self.device.finish()

        return run


class OnnxRuntimeCpu(Peer):
    title = "ONNX Runtime CPU"
    warm_up_seconds = 0.2

    def __init__(self, case: Case, precision: Precision) -> None:
        import onnxruntime

        self.session = onnxruntime.InferenceSession(
            case.file(".onnx"), providers=["CPUExecutionProvider"]
        )
        self.about = {"version": onnxruntime.__version__}

    def run(self, feeds: Feeds) -> Array:
        return np.asarray(self.session.run(None, feeds)[0])


class OnnxRuntimeWebGpu(OnnxRuntimeCpu):
    title = "ONNX Runtime WebGPU"
    warm_up_seconds = SECONDS_TO_SPEED_UP

    def __init__(self, case: Case, precision: Precision) -> None:
        self.session, self.about = webgpu_session(case.file(".onnx"))


def webgpu_session(model: Path | bytes) -> tuple[Any, Fields]:
    """A session whose heavy nodes are proven to be on WebGPU: it falls to the CPU unasked."""
    import onnxruntime

    device = _webgpu_device()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_provider_for_devices([device], {})
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    on_cpu = Counter(
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != device.ep_name
        for node in part.get_nodes()
    )
    heavy = [op for op in on_cpu if op.endswith(("Conv", "MatMul", "Gemm", "Attention"))]
    if heavy or device.ep_name not in session.get_providers():
        raise Unavailable(f"ONNX Runtime left {heavy or 'the model'} on the CPU")
    version = f"{onnxruntime.__version__}, plugin {device.ep_metadata.get('version')}"
    return session, {"version": version, "nodes_on_cpu": dict(on_cpu)}


@cache
def _webgpu_device() -> Any:
    import onnxruntime
    import onnxruntime_ep_webgpu as plugin

    # Containers and virtual machines can hide the GPU from ONNX Runtime's listing. This lists
    # the provider regardless; it still picks the best Vulkan adapter by itself.
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next(d for d in onnxruntime.get_ep_devices() if d.ep_name == plugin.get_ep_name())


class Ncnn(Peer):
    title = "ncnn Vulkan"

    def __init__(self, case: Case, precision: Precision) -> None:
        import ncnn

        if not ncnn.get_gpu_count():
            raise Unavailable("ncnn found no Vulkan device")
        self._matrix = ncnn.Mat
        self._net = ncnn.Net()
        self._net.opt.use_vulkan_compute = True
        for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
            setattr(self._net.opt, f"use_{option}", False)
        parameters, weights = (str(case.file(suffix)) for suffix in (".ncnn.param", ".ncnn.bin"))
        if self._net.load_param(parameters) or self._net.load_model(weights):
            raise Unavailable("ncnn could not load pnnx's conversion")
        gpu = ncnn.get_gpu_info(ncnn.get_default_gpu_index())
        self.about = {"version": ncnn.__version__, "device": gpu.device_name()}

    @staticmethod
    def supports(case: Case) -> bool:
        return case.batch == 1 and case.model in ("resnet50", "mobilenetv2", "vit")

    def run(self, feeds: Feeds) -> Array:
        image = feeds["image"][0]
        with self._net.create_extractor() as extractor:
            extractor.input("in0", self._matrix(image))
            status, output = extractor.extract("out0")
            if status:
                raise RuntimeError(f"ncnn failed with status {status}")
            return np.array(output).reshape(1, -1)


def convert_for_ncnn(case: Case) -> None:
    if case.file(".ncnn.param").exists():
        return
    from importlib.metadata import distribution

    pnnx = str(distribution("pnnx").locate_file("pnnx/pnnx"))  # Importing it would load PyTorch.
    with TemporaryDirectory(dir=case.cache) as folder:  # pnnx leaves several more files.
        Path(folder, "model.onnx").hardlink_to(case.file(".onnx"))
        command = [pnnx, "model.onnx", "inputshape=[1,3,224,224]", "fp16=0"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        for suffix in (".ncnn.bin", ".ncnn.param"):
            Path(folder, f"model{suffix}").replace(case.file(suffix))


def cuda_torch(*, tf32: bool) -> tuple[Any, Fields]:
    import torch

    if not torch.cuda.is_available():
        raise Unavailable("PyTorch found no CUDA device")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    return torch, {"version": str(torch.__version__), "device": torch.cuda.get_device_name()}


class TorchEager(Peer):
    title = "PyTorch eager"
    warm_up_seconds = 0.3  # CUDA raises the clock at once.
    tf32 = False

    def __init__(self, case: Case, precision: Precision) -> None:
        self._torch, self.about = cuda_torch(tf32=self.tf32)
        if case.model == "matmul":
            self._network = self._torch.matmul
        else:
            self._network = self._torch.load(case.file(".pt"), weights_only=False).cuda()

    def _upload(self, feeds: Feeds) -> list[Any]:
        return [self._torch.from_numpy(array).cuda() for array in feeds.values()]

    def run(self, feeds: Feeds) -> Array:
        return np.asarray(self._network(*self._upload(feeds)).cpu().numpy())

    def resident(self, feeds: Feeds) -> Work:
        inputs = self._upload(feeds)
        return lambda: (self._network(*inputs), self._torch.cuda.synchronize())


class TorchGraph(TorchEager):
    title = "PyTorch CUDA graph"

    def __init__(self, case: Case, precision: Precision) -> None:
        super().__init__(case, precision)
        cuda = self._torch.cuda
        self._inputs = self._upload(case.feeds())
        stream = cuda.Stream()
        cuda.synchronize()
        with cuda.stream(stream):  # Libraries must choose their kernels before the capture.
            for _ in range(3):
                self._network(*self._inputs)
        cuda.synchronize()
        self._graph = cuda.CUDAGraph()
        with cuda.graph(self._graph, stream=stream):
            self._output = self._network(*self._inputs)

    def run(self, feeds: Feeds) -> Array:
        for tensor, array in zip(self._inputs, feeds.values(), strict=True):
            tensor.copy_(self._torch.from_numpy(array))
        self._graph.replay()
        return np.asarray(self._output.cpu().numpy())

    def resident(self, feeds: Feeds) -> Work:
        self.run(feeds)
        return lambda: (self._graph.replay(), self._torch.cuda.synchronize())


class TorchGraphTf32(TorchGraph):
    title = "PyTorch CUDA graph, TF32"
    tolerance = 5e-2
    tf32 = True


PEERS: dict[str, type[Peer]] = {
    "engine": Engine,
    "webgpu": OnnxRuntimeWebGpu,
    "cpu": OnnxRuntimeCpu,
    "ncnn": Ncnn,
    "torch": TorchEager,
    "torch-graph": TorchGraph,
    "torch-tf32": TorchGraphTf32,
}
