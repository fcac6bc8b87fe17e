// The player as pages use it. Each check gets a fresh context, and fails by throwing.
import { load } from "./player.js";

const [WIDTH, HEIGHT] = [6, 4];
const GL = WebGL2RenderingContext;
// Rows from the top, as an image has them.
const PIXELS = Uint8ClampedArray.from({ length: 4 * WIDTH * HEIGHT }, (_, i) =>
  i % 4 === 3 ? 255 : (i * 37) % 256,
);
const PLANES = Float32Array.from(
  { length: 3 * WIDTH * HEIGHT },
  (_, i) => PIXELS[4 * (i % (WIDTH * HEIGHT)) + Math.floor(i / (WIDTH * HEIGHT))] / 255,
);
const INVERTED = PIXELS.map((value, i) => (i % 4 === 3 ? 255 : 255 - value));
const IDS = BigInt64Array.of(2n, -1n, 0n);

function assert(holds, what) {
  if (!holds) throw new Error(`not so: ${what}`);
}

function assertClose(actual, expected, tolerance = 1e-6) {
  const close = actual.every((value, i) => Math.abs(value - expected[i]) <= tolerance);
  assert(close && actual.length === expected.length, `${actual} is ${expected}`);
}

async function assertFails(action, pattern) {
  const error = await (async () => action())().then(() => "no error", String);
  assert(pattern.test(error), `"${error}" matches ${pattern}`);
}

const flipped = (pixels) =>
  pixels.map(
    (_, i) => pixels[(HEIGHT - 1 - Math.floor(i / (4 * WIDTH))) * 4 * WIDTH + (i % (4 * WIDTH))],
  );
const inverse = (values) => values.map((value) => 1 - value);

function textureOf(gl, pixels, ...format) {
  const [internal, layout, type] = format.length ? format : [GL.RGBA, GL.RGBA, GL.UNSIGNED_BYTE];
  const texture = gl.createTexture();
  gl.bindTexture(GL.TEXTURE_2D, texture);
  gl.texImage2D(GL.TEXTURE_2D, 0, internal, WIDTH, HEIGHT, 0, layout, type, pixels);
  return texture;
}

function framebufferOf(gl, texture) {
  const framebuffer = gl.createFramebuffer();
  gl.bindFramebuffer(GL.FRAMEBUFFER, framebuffer);
  gl.framebufferTexture2D(GL.FRAMEBUFFER, GL.COLOR_ATTACHMENT0, GL.TEXTURE_2D, texture, 0);
  return framebuffer;
}

function pixelsIn(gl, texture) {
  const pixels = new Uint8ClampedArray(PIXELS.length);
  gl.bindFramebuffer(GL.FRAMEBUFFER, texture && framebufferOf(gl, texture));
  gl.readPixels(0, 0, WIDTH, HEIGHT, GL.RGBA, GL.UNSIGNED_BYTE, pixels);
  return flipped(pixels);
}

async function inFrame(url, isReady) {
  const frame = Object.assign(document.createElement("iframe"), { src: url });
  document.body.append(frame);
  const pause = () => new Promise((wake) => setTimeout(wake, 50));
  for (let tries = 0; !isReady(frame.contentDocument.body?.textContent ?? ""); tries++) {
    assert(tries < 2000, `${url} is ready: ${frame.contentDocument.body?.textContent}`);
    await pause();
  }
  return frame;
}

const checks = {
  async arrays(gl) {
    const model = await load(gl, "./invert");
    assert(`${model.inputs.x.shape} ${model.outputs.y.dtype}` === "1,3,4,6 float32", "described");
    const offset = new Float32Array(PLANES.length + 1).subarray(1);
    const [first, second] = await Promise.all([model.run({ x: PLANES }), model.run({ x: offset })]);
    assertClose(first.y, inverse(PLANES));
    assert(
      second.y.every((value) => value === 1),
      "each of two overlapping runs has its own result",
    );
    assert(`${first.y.shape}` === "1,3,4,6", "a result has its shape");
    assertClose((await model.run({ x: first.y })).y, PLANES);
  },

  async pictures(gl) {
    const model = await load(gl, "./invert/");
    const data = new ImageData(PIXELS, WIDTH, HEIGHT);
    const canvas = Object.assign(document.createElement("canvas"), {
      width: WIDTH,
      height: HEIGHT,
    });
    canvas.getContext("2d").putImageData(data, 0, 0);
    const image = Object.assign(new Image(), { src: canvas.toDataURL() });
    await image.decode();
    const frame = new VideoFrame(canvas, { timestamp: 0 });
    for (const x of [
      data,
      canvas,
      image,
      await createImageBitmap(data),
      frame,
      textureOf(gl, flipped(PIXELS)),
    ]) {
      await model.run({ x: new Float32Array(PLANES.length) });
      assertClose((await model.run({ x })).y, inverse(PLANES));
    }
    frame.close();
    const x = {
      picture: textureOf(gl, PIXELS),
      flipY: false,
      channels: "bgr",
      mean: [0.5, 0.25, 0],
      std: 2,
    };
    const size = WIDTH * HEIGHT;
    const expected = PLANES.map((_, i) => {
      const channel = Math.floor(i / size);
      return 1 - (PLANES[(2 - channel) * size + (i % size)] - x.mean[channel]) / 2;
    });
    assertClose((await model.run({ x })).y, expected);
  },

  async scaling(gl) {
    // Halving averages blocks of 2 x 2.
    const { y } = await (
      await load(gl, "./bytes")
    ).run({ x: new ImageData(PIXELS, WIDTH, HEIGHT) });
    const expected = Array.from(y, (_, i) => {
      const first = 4 * (2 * WIDTH * Math.floor(i / 9) + 2 * (Math.floor(i / 3) % 3)) + (i % 3);
      return [0, 4, 4 * WIDTH, 4 * WIDTH + 4].reduce(
        (sum, step) => sum + PIXELS[first + step] / 4,
        0,
      );
    });
    assertClose(y, expected, 0.51);
  },

  async drawing(gl) {
    for (const folder of ["./invert", "./invert-halves"]) {
      const model = await load(gl, folder);
      await assertFails(() => model.draw("y"), /before the model has run/);
      await model.compute({ x: textureOf(gl, flipped(PIXELS)) });
      assertClose(pixelsIn(gl, model.texture("y")), INVERTED);
      assert(model.texture("y") === model.texture("y"), "the texture is written again");
      const [first, second] = [textureOf(gl, null), textureOf(gl, null)];
      model.draw("y", { target: first });
      model.draw("y", { target: framebufferOf(gl, second), flipY: false });
      assertClose(pixelsIn(gl, first), INVERTED);
      assertClose(pixelsIn(gl, second), flipped(INVERTED));
      model.draw("y");
      assertClose(pixelsIn(gl, null), INVERTED);
      model.draw("y", { target: first, region: [2, 1, 3, 2], std: 1e-9 });
      const isInside = (i) =>
        [2, 3, 4].includes((i >> 2) % WIDTH) && [1, 2].includes(Math.floor(i / 4 / WIDTH));
      assertClose(
        pixelsIn(gl, first),
        INVERTED.map((value, i) => (i % 4 < 3 && isInside(i) ? 0 : value)),
      );
    }
  },

  async state(gl) {
    const [source, target] = [textureOf(gl, flipped(PIXELS)), textureOf(gl, null)];
    const switches = [
      GL.BLEND,
      GL.CULL_FACE,
      GL.RASTERIZER_DISCARD,
      GL.SCISSOR_TEST,
      GL.DEPTH_TEST,
    ];
    const modes = [
      GL.PACK_ROW_LENGTH,
      GL.PACK_SKIP_ROWS,
      GL.UNPACK_ROW_LENGTH,
      GL.UNPACK_SKIP_PIXELS,
      GL.UNPACK_FLIP_Y_WEBGL,
      GL.UNPACK_PREMULTIPLY_ALPHA_WEBGL,
    ];
    switches.forEach((name) => gl.enable(name));
    modes.forEach((name) => gl.pixelStorei(name, 1));
    gl.pixelStorei(GL.UNPACK_ALIGNMENT, 8);
    gl.cullFace(GL.FRONT_AND_BACK);
    gl.blendFunc(GL.ZERO, GL.ZERO);
    gl.scissor(0, 0, 1, 1);
    gl.viewport(1, 2, 3, 4);
    gl.colorMask(false, true, false, false);
    gl.bindVertexArray(gl.createVertexArray());
    gl.enableVertexAttribArray(0);
    gl.bindFramebuffer(GL.READ_FRAMEBUFFER, gl.createFramebuffer());
    for (const kind of [GL.PIXEL_PACK_BUFFER, GL.PIXEL_UNPACK_BUFFER])
      gl.bindBuffer(kind, gl.createBuffer());
    for (const unit of [0, 1, 5]) {
      gl.activeTexture(GL.TEXTURE0 + unit);
      gl.bindTexture(GL.TEXTURE_2D, gl.createTexture());
      gl.bindSampler(unit, gl.createSampler());
    }
    // Every parameter that WebGL has, and those of the first units.
    const names = Object.values(GL).filter(
      (name) => gl.getParameter(name) !== null || !gl.getError(),
    );
    const snapshot = () => {
      const found = names.map((name) => gl.getParameter(name));
      for (const unit of [0, 1, 2, 5]) {
        gl.activeTexture(GL.TEXTURE0 + unit);
        found.push(gl.getParameter(GL.TEXTURE_BINDING_2D), gl.getParameter(GL.SAMPLER_BINDING));
      }
      return found.map((value) =>
        ArrayBuffer.isView(value) || Array.isArray(value) ? `${value}` : value,
      );
    };
    const before = snapshot();
    while (gl.getError());
    const model = await load(gl, "./invert");
    for (const x of [PLANES, source, new ImageData(PIXELS, WIDTH, HEIGHT)]) {
      assertClose((await model.run({ x })).y, inverse(PLANES));
    }
    model.draw("y", { target });
    await assertFails(() => model.run({}), /nothing/);
    model.dispose();
    assert(!gl.getError() && names.length > 100, "no error is left");
    snapshot().forEach((value, i) =>
      assert(value === before[i], `parameter ${names[i]} is ${before[i]}`),
    );
    while (gl.getError());
    modes.forEach((name) => gl.pixelStorei(name, 0));
    gl.bindBuffer(GL.PIXEL_PACK_BUFFER, null);
    assertClose(pixelsIn(gl, target), INVERTED);
  },

  async feeds(gl) {
    const model = await load(gl, "./invert");
    await assertFails(() => model.run({ x: PLANES, z: PLANES }), /no input "z", only "x"/);
    await assertFails(
      () => model.run({ x: PLANES.subarray(1) }),
      /72 values.*got Float32Array \[71\]/,
    );
    await assertFails(
      () => model.run({ x: new Int32Array(72) }),
      /needs a Float32Array.*got Int32Array/,
    );
    await assertFails(() => model.run({ x: [...PLANES] }), /got Array/);
    const x = Object.assign(PLANES.slice(), { shape: [1, 4, 6, 3] });
    await assertFails(() => model.run({ x }), /as \[1,3,4,6\].*\[1,4,6,3\]/);
    await assertFails(() => model.run({ x: PLANES }, ["z"]), /no output "z"/);
    const integers = textureOf(gl, null, GL.RGBA8UI, GL.RGBA_INTEGER, GL.UNSIGNED_BYTE);
    const deleted = textureOf(gl, PIXELS);
    gl.deleteTexture(deleted);
    for (const x of [
      new Image(),
      document.createElement("video"),
      integers,
      deleted,
      gl.createTexture(),
    ]) {
      await assertFails(() => model.run({ x }), /picture for "x" has no colours/);
    }
    const picture = textureOf(gl, PIXELS);
    await assertFails(() => model.run({ x: { picture, std: 0 } }), /std/);
    await assertFails(() => model.run({ x: { picture, channels: "rgx" } }), /letters/);
    assertClose((await model.run({ x: PLANES })).y, inverse(PLANES));
    await assertFails(() => model.draw("y", { target: integers }), /not of integers/);
    await assertFails(() => model.draw("y", { region: [0, 0, 0, 1] }), /a region is/);
    const floats = textureOf(gl, null, GL.RGBA32F, GL.RGBA, GL.FLOAT);
    await assertFails(() => model.draw("y", { target: floats }), /EXT_color_buffer_float/);
    gl.getExtension("EXT_color_buffer_float");
    model.draw("y", { target: floats });
  },

  async indices(gl) {
    const model = await load(gl, "./look-up");
    const [[ids], [rows]] = [Object.keys(model.inputs), Object.keys(model.outputs)];
    assert(ids === "__proto__" && rows.startsWith("</script>"), "names are only text");
    const wrong = { [ids]: BigInt64Array.of(0n, 2n ** 40n, 1n) };
    await assertFails(
      () => model.run(wrong),
      /Gather.*index 1099511627776 in "__proto__".*\[-5, 4\]/,
    );
    await assertFails(() => model.compute(wrong), /RangeError/);
    await assertFails(() => model.run({ [ids]: new ImageData(1, 1) }), /not one picture/);
    assertClose((await model.run({ [ids]: IDS }))[rows], [4, 5, 8, 9, 0, 1]);
  },

  async randomness(gl) {
    const model = await load(gl, "./random");
    const [first, second] = [(await model.run({})).y, (await model.run({})).y];
    assert(
      first.every((value, i) => value >= 0 && value < 1 && value !== second[i]),
      "each run draws anew",
    );
  },

  async loading(gl) {
    const reports = [];
    await load(gl, new URL("./look-up/", location.href), {
      onProgress: (now) => reports.push(now),
    });
    const { bytes, totalBytes, shaders, totalShaders } = reports.at(-1);
    assert(bytes === totalBytes && shaders === totalShaders && bytes * shaders, "progress ends");
    assert(reports[0].shaders === 0 && reports.length > totalShaders, "it comes in steps");
    await assertFails(
      () => load(gl, "./truncated"),
      /weights-.*is truncated: it has 40 bytes, not 48/,
    );
    await assertFails(() => load(gl, "./newer"), /format 2, and this player reads 1/);
    await assertFails(
      () => load(gl, "./missing"),
      /plan.json cannot be loaded: the server says 404/,
    );
    await assertFails(() => load(gl, "./huge"), /needs a MAX_TEXTURE_SIZE of 1000000/);
    await assertFails(() => load(gl, "./invert", { signal: AbortSignal.abort() }), /AbortError/);
    const old = document.createElement("canvas").getContext("webgl");
    await assertFails(() => load(old, "./invert"), /webgl2/);
  },

  async disposing(gl) {
    const alive = new Set();
    for (const kind of [
      "Buffer",
      "Framebuffer",
      "Program",
      "Sampler",
      "Shader",
      "Texture",
      "VertexArray",
    ]) {
      const [create, remove] = [gl[`create${kind}`].bind(gl), gl[`delete${kind}`].bind(gl)];
      gl[`create${kind}`] = (...given) => [...alive.add(create(...given))].at(-1);
      gl[`delete${kind}`] = (object) => remove(object, alive.delete(object));
    }
    const model = await load(gl, "./invert");
    const frame = async () => {
      await model.run({ x: new ImageData(PIXELS, WIDTH, HEIGHT) });
      model.texture("y");
      return alive.size;
    };
    assert((await frame()) === (await frame()), "a second frame keeps nothing more");
    const pending = model.run({ x: PLANES });
    model.dispose();
    await assertFails(() => pending, /disposed/);
    await assertFails(() => model.run({ x: PLANES }), /disposed/);
    await assertFails(() => load(gl, "./truncated"), /truncated/);
    assert(alive.size === 0, "all is freed");
  },

  async losing(gl) {
    const [model, control] = [await load(gl, "./invert"), gl.getExtension("WEBGL_lose_context")];
    const event = (name) =>
      new Promise((wake) =>
        gl.canvas.addEventListener(name, (e) => setTimeout(wake, 0, e.preventDefault())),
      );
    const [pending, lost] = [model.run({ x: PLANES }), event("webglcontextlost")];
    control.loseContext();
    await assertFails(() => pending, /context was lost/);
    await lost;
    const restored = event("webglcontextrestored");
    control.restoreContext();
    await restored;
    await assertFails(() => model.run({ x: PLANES }), /context was lost/);
    model.dispose();
    assertClose((await (await load(gl, "./invert")).run({ x: PLANES })).y, inverse(PLANES));
  },

  async page() {
    const frame = await inFrame("./look-up/", (text) =>
      /ms a run\n|Error: (?!\$)/.test(text.split("import")[0]),
    );
    const text = frame.contentDocument.querySelector("pre").textContent;
    assert(text.includes("</script><img src=x>") && /then [\d.]+ ms a run/.test(text), text);
    assert(!frame.contentDocument.querySelector("img"), "a name is only text");
    frame.remove();
  },

  async example() {
    const frame = await inFrame("./example/", (text) => /Frame \d/.test(text));
    const gl = frame.contentDocument.querySelector("canvas").getContext("webgl2");
    // The right half of what the page has just drawn.
    const shown = async () => {
      const pixels = new Uint8Array(4 * 64 * 72);
      await new Promise((wake) => frame.contentWindow.requestAnimationFrame(wake));
      gl.bindFramebuffer(GL.READ_FRAMEBUFFER, null);
      gl.readPixels(64, 0, 64, 72, GL.RGBA, GL.UNSIGNED_BYTE, pixels);
      return pixels;
    };
    const first = await shown();
    await new Promise((wake) => setTimeout(wake, 300));
    assert(new Set(first).size > 100 && `${first}` !== `${await shown()}`, "the scene moves");
    assert(!gl.getError(), "WebGL reports no error");
    frame.remove();
  },

  async manual() {
    const frame = await inFrame("./manual/", (text) => /^\s*(Class \d+|.*Error)/.test(text));
    assert(
      /^\s*Class \d+/.test(frame.contentDocument.body.textContent),
      frame.contentDocument.body.textContent,
    );
    frame.remove();
  },
};

export default async function () {
  const outcomes = {};
  for (const [name, check] of Object.entries(checks)) {
    const canvas = Object.assign(document.createElement("canvas"), {
      width: WIDTH,
      height: HEIGHT,
    });
    const gl = canvas.getContext("webgl2");
    outcomes[name] = await check(gl).then(
      () => "passed",
      (error) => error.stack ?? `${error}`,
    );
    gl.getExtension("WEBGL_lose_context")?.loseContext();
  }
  return outcomes;
}
