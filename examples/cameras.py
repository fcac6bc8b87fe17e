"""MuJoCo renders several cameras headless, and a network sees them as one batch, in place.

    pip install mujoco onnxruntime
    python examples/cameras.py

For comparison, the same frames are also read back and given to onnxruntime on the CPU.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from typing import Any

# Both libraries read these when they are imported.
os.environ.setdefault("MUJOCO_GL", "egl" if sys.platform == "linux" else "glfw")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import mujoco
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from resnet import DEVIATION, MEAN, load_resnet

import webgl_engine as we

SIDE = 224
WORLD = """<mujoco>
  <visual><global offwidth="{width}" offheight="{height}"/></visual>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64" rgb1=".2 .3 .4"/>
    <material name="floor" texture="tiles" texrepeat="8 8"/>
  </asset>
  <worldbody>
    <light pos="1 1 3" dir="-1 -1 -3"/>
    <geom type="plane" size="2 2 .1" material="floor"/>
    <body pos="0 0 1"><freejoint/><geom size=".2" rgba="1 .6 0 1"/></body>
    <body pos=".1 .1 1.5"><freejoint/><geom type="box" size=".2 .15 .1" rgba=".1 .6 .3 1"/></body>
  </worldbody>
</mujoco>"""

Logits = NDArray[np.float32]


class Simulation:
    """Cameras in a circle, which draw side by side to MuJoCo's one framebuffer."""

    def __init__(self, cameras: int) -> None:
        self.width = cameras * SIDE
        self.regions = [(left, 0, SIDE, SIDE) for left in range(0, self.width, SIDE)]
        self.model = mujoco.MjModel.from_xml_string(WORLD.format(width=self.width, height=SIDE))
        self.data, self.scene = mujoco.MjData(self.model), mujoco.MjvScene(self.model, 100)
        self.gl = mujoco.GLContext(self.width, SIDE)
        self.gl.make_current()
        self.context = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)

    def step_and_draw(self) -> None:
        mujoco.mj_step(self.model, self.data, 10)
        camera, options = mujoco.MjvCamera(), mujoco.MjvOption()
        everything = mujoco.mjtCatBit.mjCAT_ALL
        for number, region in enumerate(self.regions):
            camera.azimuth = 360 * number / len(self.regions)
            mujoco.mjv_updateScene(
                self.model, self.data, options, None, camera, everything, self.scene
            )
            mujoco.mjr_render(mujoco.MjrRect(*region), self.scene, self.context)

    def read_back(self) -> NDArray[np.uint8]:
        """The cameras' pictures, as camera x height x width x RGB."""
        pixels = np.empty((SIDE, self.width, 3), np.uint8)
        everything = mujoco.MjrRect(0, 0, self.width, SIDE)
        mujoco.mjr_readPixels(pixels, None, everything, self.context)
        return pixels[::-1].reshape(SIDE, -1, SIDE, 3).swapaxes(0, 1)


def in_place(simulation: Simulation, model: bytes) -> Callable[[], Logits]:
    device = we.Device.attach()
    session = we.InferenceSession(model, device=device)
    print(f"Renderer: {device.renderer}")

    def infer() -> Any:
        batch = we.Tensor.from_framebuffer(
            simulation.context.offFBO,
            device=device,
            region=simulation.regions,
            mean=MEAN.tolist(),
            std=DEVIATION.tolist(),
        )
        return session.run(None, {"image": batch})[0]

    return infer


def through_onnxruntime(simulation: Simulation, model: bytes) -> Callable[[], Logits]:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def infer() -> Any:
        batch = (simulation.read_back() / np.float32(255) - MEAN) / DEVIATION
        return session.run(None, {"image": np.ascontiguousarray(batch.transpose(0, 3, 1, 2))})[0]

    return infer


def frames_a_second(simulation: Simulation, infer: Callable[[], Logits], seconds: float) -> float:
    start, frames = time.perf_counter(), 0
    while not frames or time.perf_counter() < start + seconds:
        simulation.step_and_draw()
        infer()
        frames += 1
    return frames / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description="Run ResNet-18 on a simulation's cameras.")
    parser.add_argument("--cameras", type=int, default=4, choices=range(1, 65), metavar="1..64")
    parser.add_argument("--seconds", type=float, default=3, help="length of each measurement")
    args = parser.parse_args()

    simulation, model = Simulation(args.cameras), load_resnet("resnet18").SerializeToString()
    paths = {
        "In place": in_place(simulation, model),
        "Read back for onnxruntime": through_onnxruntime(simulation, model),
    }
    simulation.step_and_draw()
    ours, theirs = (infer() for infer in paths.values())
    print(f"Logits {list(ours.shape)} differ by at most {np.abs(ours - theirs).max():.6f}")
    for name, infer in paths.items():
        rate = frames_a_second(simulation, infer, args.seconds)
        print(f"{name}: {rate:.2f} frames a second, of {args.cameras} cameras each")


if __name__ == "__main__":
    main()
