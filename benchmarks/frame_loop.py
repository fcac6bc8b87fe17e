"""Frame time of render, upscale, present: `python -m benchmarks.frame_loop`.

The engine works on the frame in place. A peer needs it read back and the result uploaded again;
it gets 8-bit transfers both ways and does the conversions itself.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import moderngl
import numpy as np
import onnx

from benchmarks import report, timing
from benchmarks.peers import cuda_torch, webgpu_session
from benchmarks.worker import Fields, Worker
from benchmarks.workloads import Array

EXAMPLE = Path(__file__).parents[1] / "examples" / "upscale"
MODEL = EXAMPLE / "upscaler.onnx"
sys.path.insert(0, str(EXAMPLE))

FROM_PIXELS = """
<ir_version: 10, opset_import: ["": 18]>
from_pixels (uint8[1, h, w, 4] pixels) => (float[1, 3, h, w] rgb)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}, float full = {255}> {
    floats = Cast<to = 1>(pixels)
    planes = Transpose<perm = [0, 3, 1, 2]>(floats)
    colours = Slice(planes, zero, three, one)
    rgb = Div(colours, full)
}"""
TO_PIXELS = """
<ir_version: 10, opset_import: ["": 18]>
to_pixels (float[1, 3, y, x] result) => (uint8[1, y, x, 4] screen)
<float low = {0}, float high = {255}, float half = {0.5}, int64[8] alpha = {0,0,0,0,0,0,0,1}> {
    scaled = Mul(result, high)
    nearest = Add(scaled, half)
    clipped = Clip(nearest, low, high)
    interleaved = Transpose<perm = [0, 2, 3, 1]>(clipped)
    opaque = Pad(interleaved, alpha, high)
    screen = Cast<to = 2>(opaque)
}"""


def in_place(frame: moderngl.Texture, screen: moderngl.Texture) -> timing.Work:
    import webgl_engine as we

    device = we.Device.attach(frame.ctx)
    session = we.InferenceSession(MODEL, device=device, fallback="error")

    def upscale() -> None:
        tensor = we.Tensor.from_texture(frame, device=device, flip_y=False)
        (upscaled,) = session.run_tensors(None, {"frame": tensor})
        upscaled.to_texture(into=screen, flip_y=False)

    return upscale


def through_webgpu(frame: moderngl.Texture, screen: moderngl.Texture) -> timing.Work:
    session, _ = webgpu_session(_model_on_pixels())
    pixels = _pixels(frame)

    def upscale() -> None:
        frame.read_into(pixels)
        screen.write(session.run(None, {"pixels": pixels})[0])

    return upscale


def through_torch(frame: moderngl.Texture, screen: moderngl.Texture, tf32: bool) -> timing.Work:
    torch, _ = cuda_torch(tf32=tf32)
    from train import Upscaler

    network = Upscaler()
    weights = {w.name: onnx.numpy_helper.to_array(w) for w in onnx.load(MODEL).graph.initializer}
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    network.cuda()
    source, target = (torch.from_numpy(_pixels(t)).pin_memory() for t in (frame, screen))
    result = torch.full_like(target, 255, device="cuda")

    def upscale() -> None:
        frame.read_into(source.numpy())
        rgb = source.cuda(non_blocking=True)[..., :3].permute(0, 3, 1, 2).contiguous() / 255
        result[..., :3] = network(rgb).mul_(255).round_().clamp_(0, 255).permute(0, 2, 3, 1)
        target.copy_(result)
        screen.write(target.numpy())

    return upscale


PATHS: dict[str, Callable[[moderngl.Texture, moderngl.Texture], timing.Work]] = {
    "engine": in_place,
    "webgpu": through_webgpu,
    "torch": partial(through_torch, tf32=False),
    "torch-tf32": partial(through_torch, tf32=True),
}


def measure(path: str, size: tuple[int, int], seconds: float) -> Iterator[Fields]:
    import onnxruntime
    from scene import Renderer, headless_context

    ctx = headless_context()
    renderer = Renderer(ctx, size)
    screen = ctx.texture((2 * size[0], 2 * size[1]), 4)
    upscale = PATHS[path](renderer.frame, screen)
    for orbit in (0.0, 1.0):  # The second frame shows that the first is not reused.
        renderer.draw(0, orbit)
        upscale()
    reference = onnxruntime.InferenceSession(_model_on_pixels(), providers=["CPUExecutionProvider"])
    (expected,) = reference.run(None, {"pixels": _pixels(renderer.frame)})
    del reference
    if (levels := np.abs(_pixels(screen).astype(np.int16) - expected)[..., :3].max()) > 1:
        raise ValueError(f"wrong result: off by {levels} of 255")

    orbits = count(step=0.01)

    def upscale_and_wait() -> None:
        upscale()
        ctx.finish()

    def whole_frame() -> None:
        renderer.draw(0, next(orbits))
        upscale_and_wait()

    timing.keep_busy(whole_frame, timing.SECONDS_TO_SPEED_UP)
    yield {"device": ctx.info["GL_RENDERER"], "frame_ms": timing.median_ms(whole_frame, seconds)}
    yield {"upscale_ms": timing.median_ms(upscale_and_wait, seconds)}


def _pixels(texture: moderngl.Texture) -> Array:
    return np.frombuffer(bytearray(texture.read()), np.uint8).reshape(1, -1, texture.width, 4)


def _model_on_pixels() -> bytes:
    before, after = map(onnx.parser.parse_model, (FROM_PIXELS, TO_PIXELS))
    model = onnx.compose.merge_models(before, onnx.load(MODEL), [("rgb", "frame")])
    model = onnx.compose.merge_models(model, after, [("upscaled", "result")])
    return bytes(model.SerializeToString())


def table(records: list[Fields]) -> str:
    rows = [["rendered at", "path", "whole frame", "without rendering"]]
    engine = {record["height"]: record for record in records if record["path"] == "engine"}
    for record in sorted(records, key=lambda record: record["height"]):
        row = [f"{record['height']}p", record["path"]]
        for field in ("frame_ms", "upscale_ms"):
            time, ours = record.get(field), engine.get(record["height"], {}).get(field)
            compared = time and ours and record["path"] != "engine"
            row.append(report.cell(time) + (f" ({record[field] / ours:.2f}x)" if compared else ""))
        rows.append(row)
    return report.markdown("Median ms (and how many times as fast the engine is)", rows)


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.frame_loop",
        description="Time render, upscale, present: in place, and through each peer.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--paths", nargs="+", choices=PATHS, default=list(PATHS), help="what does the upscaling")
    add("--heights", nargs="+", type=int, default=[540, 1080], help="of the 16:9 frames rendered")
    add("--seconds", type=float, default=0.5, help="length of each measurement")
    add("--timeout", type=float, default=90, help="seconds that a path may go without answering")
    add("--output", type=Path, default=Path("build/benchmarks"), help="folder for the results")
    args = parser.parse_args()

    args.output.mkdir(parents=True, exist_ok=True)
    records: list[Fields] = []
    for path in args.paths:
        with Worker(args.timeout) as worker:
            for height in args.heights:
                records.append({"path": path, "height": height})
                for fields in worker.run(measure, path, (height * 16 // 9, height), args.seconds):
                    records[-1].update(fields)
                print(records[-1], flush=True)
                (args.output / "frame_loop.json").write_text(json.dumps(records, indent=1) + "\n")
    print(f"\n{table(records)}")
    return int(any(record["path"] == "engine" and "failure" in record for record in records))


if __name__ == "__main__":
    sys.exit(main())
