"""A tour of the inference handler: upload, pack, run a shader, unpack and read back as bytes.

python examples/handler_tour.py
"""

import numpy as np

import webgl_engine as we

LAYOUTS = {"unpacked": we.Layout.unpacked(), "packed 2x2": we.Layout.packed()}

# A shader is a function from an output position to a value. get_x hides how x lies in its texture.
SCALE_ROWS = """
float compute(int at[RANK]) {
    return get_x(at) * (gain + float(at[0]));
}
"""


def report(step: str, handler: we.InferenceHandler, **tensors: we.Tensor) -> None:
    """Print the layouts in which each tensor is cached, and the device's counters."""
    print(step)
    for name, tensor in tensors.items():
        cached = [label for label, layout in LAYOUTS.items() if handler.is_cached(tensor, layout)]
        print(f"    {name} is cached as: {', '.join(cached) or 'nothing'}")
    stats = handler.device.stats()
    print(
        f"    {stats.dispatches} dispatches, {stats.bytes_uploaded} bytes up, "
        f"{stats.bytes_downloaded} down, {stats.texture_bytes} in textures"
    )


def main() -> None:
    values = np.array([[1, 2, 3], [4, 5, 6], [np.inf, np.nan, -0.0]], np.float32)
    x = we.Tensor(values)
    program = we.Program(
        SCALE_ROWS,
        inputs={"x": we.Access(layout=we.Layout.packed(), groups="axes")},
        dtype=x.dtype,
        shape=x.shape,
        layout=we.Layout.packed(),
        entry="coordinates",
        uniforms={"gain": 10.0},
    )

    # Some drivers cannot read floats back. This device behaves as they do.
    with we.Device(float_readback=False) as device:
        handler = we.InferenceHandler(device)
        report(f"1. A new tensor is on the host. The device is {device.renderer}.", handler, x=x)

        unpacked = handler.texture_data(x)
        report("2. Its first use uploads it.", handler, x=x)

        packed = handler.pack(unpacked)
        report("3. A shader packs it into 2x2 blocks.", handler, x=x)

        handler.pack(unpacked)
        report("4. The packed twin is remembered, so packing again is free.", handler, x=x)

        y = handler.run(program, [packed])
        report("5. Our own shader reads and writes packed texels.", handler, x=x, y=y.tensor)

        y = handler.unpack(y)
        report("6. Unpacking restores row-major order.", handler, x=x, y=y.tensor)

        result = handler.read(y)
        report("7. A shader encodes each float as four bytes to read back.", handler, y=y.tensor)
        print(result)

        handler.dispose()
        print(f"8. Disposing the handler leaves {device.stats().texture_bytes} bytes in textures.")


if __name__ == "__main__":
    main()
