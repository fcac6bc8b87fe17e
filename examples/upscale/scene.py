"""Seeded still lifes in plain moderngl: the application that the network runs inside."""

import colorsys
import sys
from pathlib import Path
from typing import Any

import moderngl
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

HERE = Path(__file__).parent
HAZE = (0.80, 0.86, 0.93)
PATTERNS = 5
# Roundness of outline and profile, and the hole: ball, box, drum, ring (see shape.vert).
SHAPES = [((1.0, 1.0), 0.0), ((0.2, 0.2), 0.0), ((1.0, 0.2), 0.0), ((1.0, 1.0), 2.0)]

Uniforms = dict[str, Any]
Matrix = NDArray[np.float64]


def headless_context() -> moderngl.Context:
    """A context of the application's own. A program with a window has one already."""
    egl: dict[str, Any] = {"backend": "egl", "libegl": "libEGL.so.1", "libgl": "libOpenGL.so.0"}
    settings = egl if sys.platform == "linux" else {}
    try:
        return moderngl.create_context(standalone=True, require=430, **settings)
    except Exception:  # Without compute shaders the engine uses fragment shaders.
        return moderngl.create_context(standalone=True, require=330, **settings)


def to_image(texture: moderngl.Texture) -> Image.Image:
    """Read an 8-bit RGBA texture back as a picture, top row first."""
    image = Image.frombytes("RGBA", texture.size, texture.read())
    return image.convert("RGB").transpose(Image.Transpose.FLIP_TOP_BOTTOM)


class Renderer:
    """Draws the scene of a seed into `frame`, an 8-bit RGBA texture."""

    def __init__(self, ctx: moderngl.Context, size: tuple[int, int]) -> None:
        self.ctx = ctx
        self.frame = ctx.texture(size, 4)
        self._resolved = ctx.framebuffer(self.frame)
        self._multisampled = ctx.framebuffer(
            ctx.renderbuffer(size, samples=4), ctx.depth_renderbuffer(size, samples=4)
        )
        self._shadow_map = ctx.depth_texture((2048, 2048))
        self._shadow_target = ctx.framebuffer(depth_attachment=self._shadow_map)
        grid = ctx.buffer(_triangle_grid(64, 32))
        self._surface, self._shadow = (
            ctx.vertex_array(
                ctx.program((HERE / "shape.vert").read_text(), (HERE / name).read_text()),
                [(grid, "2f", "grid")],
            )
            for name in ("surface.frag", "shadow.frag")
        )
        self._seed: int | None = None

    def draw(self, seed: int, orbit: float = 0.0) -> moderngl.Texture:
        """Draw one frame, with the camera moved `orbit` radians around the scene."""
        self.ctx.enable_only(moderngl.DEPTH_TEST | moderngl.CULL_FACE)
        if seed != self._seed:
            self._arrange(seed)
        eye = self._distance * _direction(self._heading + orbit, self._elevation)
        camera = _perspective(self.frame.width / self.frame.height) @ _look_at_centre(eye)
        self._multisampled.use()
        self._multisampled.clear(*HAZE, 1.0)
        self._shadow_map.use(0)
        _set(self._surface.program, {"eye": tuple(eye), "view_projection": _columns(camera)})
        self._draw_objects(self._surface)
        self.ctx.copy_framebuffer(self._resolved, self._multisampled)
        return self.frame

    def _arrange(self, seed: int) -> None:
        """Choose the objects, the camera and the sun, and draw the shadows once."""
        rng = np.random.default_rng(seed)
        self._seed = seed
        self._objects = _still_life(rng)
        self._heading, self._elevation, self._distance = rng.uniform([0, 0.3, 9], [6.3, 0.6, 11])
        sun = _direction(self._heading + rng.choice([-1, 1]) * rng.uniform(0.6, 1.4), 0.7)
        projection = _columns(np.diag([1 / 8, 1 / 8, -1 / 30, 1]) @ _look_at_centre(sun))
        _set(self._surface.program, {"sun": tuple(sun), "sun_projection": projection, "haze": HAZE})
        _set(self._shadow.program, {"view_projection": projection})
        self._shadow_target.use()
        self._shadow_target.clear()
        self._draw_objects(self._shadow)

    def _draw_objects(self, mesh: moderngl.VertexArray) -> None:
        for uniforms in self._objects:
            _set(mesh.program, uniforms)
            mesh.render()


class Photographer:
    """Takes each scene twice: a small frame, and an antialiased reference of twice its size."""

    def __init__(self, ctx: moderngl.Context, size: tuple[int, int]) -> None:
        self.small = Renderer(ctx, size)
        self._supersampled = Renderer(ctx, (4 * size[0], 4 * size[1]))

    def reference(self, seed: int) -> Image.Image:
        return to_image(self._supersampled.draw(seed)).reduce(2)


def _still_life(rng: np.random.Generator) -> list[Uniforms]:
    hue = rng.random()
    objects = []
    for x, y in np.ndindex(4, 4):
        roundness, hole = SHAPES[rng.integers(len(SHAPES))]
        radius = rng.uniform(0.45, 0.75)
        size = np.full(3, radius / (1 + hole) * (1.3 if hole else 1))
        if roundness[1] < 1:
            size *= (0.8, 0.8, rng.uniform(0.6, 1.6))
        centre = 2.1 * np.array([x - 1.5, y - 1.5]) + rng.uniform(-0.25, 0.25, 2)
        height = size[2] * (1 + hole)
        own_hue = hue + rng.choice([0.0, 0.08, 0.42, 0.5, 0.58])
        objects.append(
            {
                "placement": _placement((*centre, height), rng.uniform(0, 6.3), upright=hole > 0),
                "size": tuple(size),
                "roundness": roundness,
                "hole": hole,
                "pattern": int(rng.integers(PATTERNS)),
                "pattern_scale": rng.uniform(10, 20),
                "colours": [
                    _colour(own_hue, 0.97, rng.uniform(0.2, 0.8)),
                    _colour(own_hue + 0.1, rng.uniform(0.1, 0.9), rng.choice([0.03, 0.9, 0.9])),
                ],
                "gloss": rng.uniform(0.3, 1.0),
            }
        )
    floor = {
        "placement": _placement((0, 0, -0.01), 0.0, upright=False),
        "size": (40.0, 40.0, 0.01),
        "roundness": (1.0, 0.2),
        "hole": 0.0,
        "pattern": int(rng.choice([0, 2, 4])),
        "pattern_scale": rng.uniform(3.5, 6),
        "colours": [_colour(hue + 0.5, 0.5, 0.16), _colour(0.1, 0.15, 0.7)],
        "gloss": 0.1,
    }
    return [*objects, floor]


def _set(program: moderngl.Program, uniforms: Uniforms) -> None:
    for name in uniforms.keys() & set(program):
        program[name] = uniforms[name]


def _colour(hue: float, saturation: float, value: float) -> tuple[float, float, float]:
    return colorsys.hsv_to_rgb(hue % 1, saturation, value)


def _triangle_grid(columns: int, rows: int) -> bytes:
    cells = np.array(list(np.ndindex(columns, rows)))
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 0), (1, 1), (0, 1)])
    return bytes(((cells[:, None] + corners) / (columns, rows)).astype(np.float32).tobytes())


def _direction(heading: float, elevation: float) -> Matrix:
    flat = np.cos(elevation)
    return np.array([flat * np.cos(heading), flat * np.sin(heading), np.sin(elevation)])


def _columns(matrix: Matrix) -> tuple[float, ...]:
    return tuple(matrix.T.flat)


def _placement(position: ArrayLike, turn: float, *, upright: bool) -> tuple[float, ...]:
    cos, sin = np.cos(turn), np.sin(turn)
    matrix = np.eye(4)
    matrix[:2, :2] = [[cos, -sin], [sin, cos]]
    if upright:
        matrix[:3, :3] = matrix[:3, :3] @ [[1, 0, 0], [0, 0, -1], [0, 1, 0]]
    matrix[:3, 3] = position
    return _columns(matrix)


def _look_at_centre(eye: Matrix) -> Matrix:
    back = eye / np.linalg.norm(eye)
    right = np.cross((0, 0, 1), back)
    right = right / np.linalg.norm(right)
    matrix = np.eye(4)
    matrix[:3, :3] = right, np.cross(back, right), back
    matrix[:3, 3] = -matrix[:3, :3] @ eye
    return matrix


def _perspective(aspect: float, zoom: float = 3.2, near: float = 0.5, far: float = 60) -> Matrix:
    matrix = np.diag([zoom / aspect, zoom, (near + far) / (near - far), 0])
    matrix[2, 3], matrix[3, 2] = 2 * near * far / (near - far), -1
    return matrix
