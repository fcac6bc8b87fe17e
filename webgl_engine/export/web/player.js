// Runs a model that `webgl-engine export` wrote. It knows no operators: it compiles the plan's
// shaders, uploads the weights and replays the draws. player.d.ts describes the interface.

/** @import { Colours, Drawing, Feed, Model, Picture, Results, Values } from "./player.js" */
/**
 * @typedef {{ source: string, samplers: string[] }} Shader
 * @typedef {{ width: number, height: number, channels: number, shader: Shader }} Image
 * @typedef {{ name: string, dtype: string, shape: number[], texture: number?, picture: Image? }} End
 * @typedef {{ bits: 8 | 16 | 32, width: number, height: number, texels: number }} Store
 * @typedef {{ shader: number, words: number[], viewport: number[], reads: number[],
 *   writes: number[], flush: boolean }} Draw
 * @typedef {{ node: string, what: string, source: string, ranges: string[] }} Check
 * @typedef {{ producer: string, format: number, inputs: End[], outputs: End[], textures: Store[],
 *   weights: { file: string, textures: number[] }, random: number[], verdict: number?,
 *   checks: Check[], vertex: string, shaders: Shader[], draws: Draw[] }} Plan
 */

const FORMAT = 1;
const GL = WebGL2RenderingContext;
// Every texture holds bits, in four unsigned channels. WebGL 2 draws to those with no extension.
const STORES = {
  8: { format: GL.RGBA8UI, type: GL.UNSIGNED_BYTE, Bits: Uint8Array },
  16: { format: GL.RGBA16UI, type: GL.UNSIGNED_SHORT, Bits: Uint16Array },
  32: { format: GL.RGBA32UI, type: GL.UNSIGNED_INT, Bits: Uint32Array },
};
/** @type {Record<string, new (buffer: ArrayBuffer, offset: number, length: number) => Values>} */
// prettier-ignore
const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bfloat16: Uint16Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
// What the draws and transfers need switched off, or set to zero.
// prettier-ignore
const SWITCHES = [
  GL.BLEND, GL.CULL_FACE, GL.DEPTH_TEST, GL.DITHER, GL.RASTERIZER_DISCARD,
  GL.SAMPLE_ALPHA_TO_COVERAGE, GL.SAMPLE_COVERAGE, GL.SCISSOR_TEST, GL.STENCIL_TEST,
];
// prettier-ignore
const PIXEL_MODES = [
  GL.PACK_ROW_LENGTH, GL.PACK_SKIP_PIXELS, GL.PACK_SKIP_ROWS, GL.UNPACK_ROW_LENGTH,
  GL.UNPACK_SKIP_PIXELS, GL.UNPACK_SKIP_ROWS, GL.UNPACK_FLIP_Y_WEBGL,
  GL.UNPACK_PREMULTIPLY_ALPHA_WEBGL,
];

/** @type {typeof import("./player.js").load} */
export async function load(gl, folder, { onProgress, signal } = {}) {
  if (!(gl instanceof GL)) throw new TypeError('load needs canvas.getContext("webgl2")');
  const base = new URL(folder, globalThis.document?.baseURI ?? location.href);
  base.pathname = base.pathname.replace(/\/?$/, "/");
  const response = await fetched(new URL("plan.json", base), { signal, cache: "no-cache" });
  /** @type {Plan?} */
  const plan = await response.json().catch(() => signal?.throwIfAborted());
  if (plan?.producer !== "webgl-engine") throw new Error(`${response.url} is no exported plan`);
  if (plan.format > FORMAT) {
    throw new Error(
      `the plan has format ${plan.format}, and this player reads ${FORMAT}: use its own`,
    );
  }
  const player = new Player(gl, plan);
  try {
    await player.prepare(new URL(plan.weights.file, base), onProgress, signal);
  } catch (error) {
    player.dispose();
    throw error;
  }
  return player;
}

/** @implements {Model} */
class Player {
  #gl;
  #plan;
  #units;
  #lost = false;
  #disposed = false;
  #hasRun = false;
  // The application's objects that have passed a check, which makes the page wait for the GPU.
  #readable = new WeakSet();
  #drawable = new WeakSet();
  /** @type {(() => void)[]} */ #releases = [];
  /** @type {WebGLTexture[]} */ #textures = [];
  /** @type {Map<unknown, any>} Objects that are made on first use. */ #made = new Map();

  /** @param {WebGL2RenderingContext} gl @param {Plan} plan */
  constructor(gl, plan) {
    this.#gl = gl;
    this.#plan = plan;
    this.#units = Math.max(1, ...plan.shaders.map((shader) => shader.samplers.length));
    /** @param {End[]} ends */
    const byName = (ends) =>
      Object.fromEntries(ends.map(({ name, dtype, shape }) => [name, { dtype, shape }]));
    this.inputs = byName(plan.inputs);
    this.outputs = byName(plan.outputs);
    // A context that is restored works again, but without the objects that it had.
    const onLost = () => (this.#lost = true);
    gl.canvas.addEventListener("webglcontextlost", onLost);
    this.#releases.push(() => gl.canvas.removeEventListener("webglcontextlost", onLost));
  }

  /**
   * The driver compiles while the weights arrive.
   * @param {URL} url @param {(progress: import("./player.js").Progress) => void} [onProgress]
   * @param {AbortSignal} [signal]
   */
  async prepare(url, onProgress, signal) {
    const [gl, { shaders, textures, weights }] = [this.#gl, this.#plan];
    this.#checkUsable();
    const side = textures.reduce((most, { width, height }) => Math.max(most, width, height), 0);
    const limit = gl.getParameter(GL.MAX_TEXTURE_SIZE);
    if (side > limit)
      throw new Error(`the model needs a MAX_TEXTURE_SIZE of ${side}, not ${limit}`);
    const parallel = gl.getExtension("KHR_parallel_shader_compile");
    const programs = shaders.map((shader) => this.#program(shader));
    const totalBytes = weights.textures.reduce((sum, number) => sum + sizeOf(textures[number]), 0);
    const progress = { bytes: 0, totalBytes, shaders: 0, totalShaders: shaders.length };
    const data = await download(url, totalBytes, signal, (bytes) =>
      onProgress?.({ ...Object.assign(progress, { bytes }) }),
    );
    this.#asGuest(() => {
      this.#textures = textures.map(({ bits, width, height }) =>
        this.#newTexture(STORES[bits].format, width, height),
      );
      let offset = 0;
      for (const number of weights.textures) {
        const size = sizeOf(textures[number]);
        this.#upload(number, data.subarray(offset, (offset += size)));
      }
      if (gl.getError() === GL.OUT_OF_MEMORY)
        throw new Error("the GPU has too little memory for the model");
      for (const { writes } of this.#plan.draws) this.#framebuffer(writes);
    });
    for (const [number, program] of programs.entries()) {
      await this.#until(
        () => !parallel || gl.getProgramParameter(program, parallel.COMPLETION_STATUS_KHR),
      );
      signal?.throwIfAborted();
      this.#asGuest(() => this.#use(shaders[number]));
      onProgress?.({ ...progress, shaders: number + 1 });
    }
  }

  /** @param {Record<string, Feed>} feeds @param {readonly string[]} [names] */
  async run(feeds, names = Object.keys(this.outputs)) {
    const ends = names.map((name) => this.#output(name));
    const verdict = this.compute(feeds);
    const reads = ends.map(async ({ name, dtype, shape, texture }) => {
      const bytes = texture === null ? new ArrayBuffer(0) : await this.#read(texture);
      return [name, Object.assign(new (arrayFor(dtype))(bytes, 0, countOf(shape)), { shape })];
    });
    const [, ...results] = await Promise.all([verdict, ...reads]);
    return /** @type {Results} */ (Object.fromEntries(results));
  }

  /** @param {Record<string, Feed>} feeds */
  async compute(feeds) {
    const [gl, plan] = [this.#gl, this.#plan];
    const unknown = Object.keys(feeds ?? {}).filter((name) => !Object.hasOwn(this.inputs, name));
    if (unknown.length) {
      throw new TypeError(
        `the model has no input ${quoted(unknown)}, only ${quoted(Object.keys(this.inputs))}`,
      );
    }
    this.#asGuest(() => {
      for (const input of plan.inputs) this.#feed(input, feeds?.[input.name]);
      for (const number of plan.random)
        this.#upload(number, crypto.getRandomValues(new Uint8Array(16)));
      for (const { shader, words, viewport, reads, writes, flush } of plan.draws) {
        gl.uniform4iv(this.#use(plan.shaders[shader])("uniform_words"), words);
        const sources = reads.map((number) => this.#textures[number]);
        this.#drawOn(this.#framebuffer(writes), viewport, sources);
        if (flush) gl.flush();
      }
      this.#hasRun = true;
    });
    if (plan.verdict === null) return;
    // Shaders check indices, and note the first wrong one: its check, its place and its value.
    const texel = await this.#read(plan.verdict);
    const [number, place] = new Int32Array(texel);
    if (!number) return;
    const { node, what, source, ranges } = plan.checks[number - 1];
    const [where, value] = [source && ` in ${quoted([source])}`, new BigInt64Array(texel)[1]];
    if (!ranges.length) throw new RangeError(`${node}: a ${what}${where} is zero`);
    throw new RangeError(
      `${node}: the ${what} ${value}${where} is out of the range ${ranges[place % ranges.length]}`,
    );
  }

  /** @param {string} name @param {Drawing} [options] */
  draw(name, { target = null, region, flipY = true, ...colours } = {}) {
    const [gl, output] = [this.#gl, this.#output(name)];
    const { width, height } = imageOf(output);
    const area =
      region ??
      (target ? [0, 0, width, height] : [0, 0, gl.drawingBufferWidth, gl.drawingBufferHeight]);
    if (area.length !== 4 || !area.every(Number.isInteger) || Math.min(area[2], area[3]) < 1) {
      throw new TypeError(`a region is [x, y, width, height] in whole pixels, not [${area}]`);
    }
    if (!this.#hasRun) throw new Error("there is nothing to draw before the model has run");
    this.#asGuest(() => {
      gl.uniform4iv(this.#useForPicture(output, colours, flipY)("region"), [...area]);
      const isTexture = target instanceof WebGLTexture;
      const framebuffer = isTexture ? this.#framebuffer([]) : target;
      gl.bindFramebuffer(GL.FRAMEBUFFER, framebuffer);
      if (isTexture) attach(gl, target);
      try {
        if (target && !this.#drawable.has(target)) {
          if (!holdsColours(gl) || gl.getParameter(GL.DRAW_BUFFER1) !== GL.NONE) {
            throw new TypeError("the target must be one 2D image of colours, not of integers");
          }
          if (!isComplete(gl)) {
            throw new Error("the target is incomplete: floats need EXT_color_buffer_float enabled");
          }
          this.#drawable.add(target);
        }
        this.#drawOn(framebuffer, area, [this.#textures[Number(output.texture)]]);
      } finally {
        if (isTexture) attach(gl, null);
      }
    });
  }

  /** @param {string} name @param {Colours} [options] */
  texture(name, options) {
    const output = this.#output(name);
    const { width, height } = imageOf(output);
    const target = this.#asGuest(() =>
      this.#once(output, () => this.#newTexture(GL.RGBA8, width, height)),
    );
    this.draw(name, { ...options, target });
    return target;
  }

  dispose() {
    this.#disposed = true;
    for (const release of this.#releases.splice(0)) release();
  }

  /** @param {string} name */
  #output(name) {
    const output = this.#plan.outputs.find((each) => each.name === name);
    if (output) return output;
    throw new TypeError(
      `the model has no output ${quoted([name])}, only ${quoted(Object.keys(this.outputs))}`,
    );
  }

  /** @param {End} input @param {any} feed */
  #feed(input, feed) {
    if (isPicture(feed)) return this.#feedPicture(input, { picture: feed });
    if (isPicture(feed?.picture)) return this.#feedPicture(input, feed);
    const { name, dtype, shape, texture } = input;
    const [Kind, count] = [arrayFor(dtype), countOf(shape)];
    const kinds = [Kind.name, { uint8: "Uint8ClampedArray", float16: "Float16Array" }[dtype] ?? ""];
    if (
      !kinds.includes(feed?.[Symbol.toStringTag]) ||
      feed.length !== count ||
      `${feed.shape ?? shape}` !== `${shape}`
    ) {
      const got =
        feed == null ? "nothing" : `${feed.constructor?.name} [${feed.shape ?? feed.length ?? ""}]`;
      throw new TypeError(
        `input ${quoted([name])} needs a ${Kind.name} of ${count} values, as [${shape}], but got ${got}`,
      );
    }
    if (texture !== null)
      this.#upload(texture, new Uint8Array(feed.buffer, feed.byteOffset, feed.byteLength));
  }

  /** @param {End} input @param {Colours & { picture: Picture }} feed */
  #feedPicture(input, { picture, flipY = picture instanceof WebGLTexture, ...colours }) {
    const [gl, number] = [this.#gl, Number(input.texture)];
    this.#useForPicture(input, colours, flipY);
    const source =
      picture instanceof WebGLTexture ? picture : this.#once("picture", () => this.#newTexture());
    if (picture instanceof WebGLTexture ? !this.#isReadable(picture) : !hasPixels(picture)) {
      throw new TypeError(
        `the picture for ${quoted([input.name])} has no colours: it is not loaded, has been freed, or holds integers`,
      );
    }
    if (source !== picture) {
      const pixels = /** @type {TexImageSource} */ (picture);
      gl.activeTexture(GL.TEXTURE0);
      gl.bindTexture(GL.TEXTURE_2D, source);
      gl.texImage2D(GL.TEXTURE_2D, 0, GL.RGBA8, GL.RGBA, GL.UNSIGNED_BYTE, pixels);
    }
    const { width, height } = this.#plan.textures[number];
    this.#drawOn(this.#framebuffer([number]), [0, 0, width, height], [source]);
  }

  /** WebGL would skip the draw, and the last frame would stand in. @param {WebGLTexture} texture */
  #isReadable(texture) {
    const gl = this.#gl;
    if (!gl.isTexture(texture)) return false;
    if (!this.#readable.has(texture)) {
      gl.bindFramebuffer(GL.FRAMEBUFFER, this.#framebuffer([]));
      attach(gl, texture);
      if (holdsColours(gl)) this.#readable.add(texture);
      attach(gl, null);
    }
    return this.#readable.has(texture);
  }

  /** Whole rows, and then the rest, filled up to a texel. @param {number} number @param {Uint8Array} bytes */
  #upload(number, bytes) {
    const [gl, { bits, width }] = [this.#gl, this.#plan.textures[number]];
    const [{ type, Bits }, texelBytes] = [STORES[bits], bits / 2];
    const rows = Math.floor(bytes.length / (width * texelBytes));
    const rest = new Uint8Array(Math.ceil(bytes.length / texelBytes - rows * width) * texelBytes);
    rest.set(bytes.subarray(rows * width * texelBytes));
    // A wider view must start at a multiple of its element's size.
    const { buffer, byteOffset } = bytes.byteOffset % (bits / 8) ? bytes.slice() : bytes;
    const whole = new Bits(/** @type {ArrayBuffer} */ (buffer), byteOffset, 4 * width * rows);
    gl.activeTexture(GL.TEXTURE0);
    gl.bindTexture(GL.TEXTURE_2D, this.#textures[number]);
    gl.texSubImage2D(GL.TEXTURE_2D, 0, 0, 0, width, rows, GL.RGBA_INTEGER, type, whole);
    const [last, count] = [new Bits(rest.buffer), rest.length / texelBytes];
    if (count) gl.texSubImage2D(GL.TEXTURE_2D, 0, 0, rows, count, 1, GL.RGBA_INTEGER, type, last);
  }

  /** A texture's bytes. The GPU copies them now, and they are taken once it has. @param {number} number */
  async #read(number) {
    const [gl, { bits, width, height }] = [this.#gl, this.#plan.textures[number]];
    // WebGL reads integers back only as 32 bits each.
    const wide = new Uint32Array(4 * width * height);
    this.#checkUsable();
    const buffer = gl.createBuffer();
    const fence = this.#asGuest(() => {
      gl.bindFramebuffer(GL.FRAMEBUFFER, this.#framebuffer([number]));
      gl.bindBuffer(GL.PIXEL_PACK_BUFFER, buffer);
      gl.bufferData(GL.PIXEL_PACK_BUFFER, wide.byteLength, GL.STREAM_READ);
      gl.readPixels(0, 0, width, height, GL.RGBA_INTEGER, GL.UNSIGNED_INT, 0);
      return /** @type {WebGLSync} */ (gl.fenceSync(GL.SYNC_GPU_COMMANDS_COMPLETE, 0));
    });
    try {
      gl.flush();
      await this.#until(() => gl.getSyncParameter(fence, GL.SYNC_STATUS) === GL.SIGNALED);
      this.#asGuest(() => {
        gl.bindBuffer(GL.PIXEL_PACK_BUFFER, buffer);
        gl.getBufferSubData(GL.PIXEL_PACK_BUFFER, 0, wide);
      });
    } finally {
      gl.deleteSync(fence);
      gl.deleteBuffer(buffer);
    }
    return (bits === 32 ? wide : new STORES[bits].Bits(wide)).buffer;
  }

  /** @param {WebGLFramebuffer?} framebuffer @param {readonly number[]} area @param {WebGLTexture[]} sources */
  #drawOn(framebuffer, [x, y, width, height], sources) {
    const gl = this.#gl;
    sources.forEach((source, unit) => {
      gl.activeTexture(GL.TEXTURE0 + unit);
      gl.bindTexture(GL.TEXTURE_2D, source);
    });
    gl.bindFramebuffer(GL.FRAMEBUFFER, framebuffer);
    gl.viewport(x, y, width, height);
    gl.drawArrays(GL.TRIANGLES, 0, 3);
  }

  /** Start to compile it. @param {Shader} shader @returns {WebGLProgram} */
  #program(shader) {
    const gl = this.#gl;
    return this.#once(shader.source, () => {
      const program = this.#owned(gl.createProgram(), gl.deleteProgram);
      for (const [kind, source] of Object.entries({
        [GL.VERTEX_SHADER]: this.#plan.vertex,
        [GL.FRAGMENT_SHADER]: shader.source,
      })) {
        const stage = this.#owned(
          /** @type {WebGLShader} */ (gl.createShader(+kind)),
          gl.deleteShader,
        );
        gl.shaderSource(stage, source);
        gl.compileShader(stage);
        gl.attachShader(program, stage);
      }
      gl.linkProgram(program);
      return program;
    });
  }

  /** @param {Shader} shader @returns {(uniform: string) => WebGLUniformLocation?} */
  #use(shader) {
    const [gl, program] = [this.#gl, this.#program(shader)];
    const locate = this.#once(program, () => {
      if (!gl.getProgramParameter(program, GL.LINK_STATUS)) {
        this.#checkUsable();
        const logs = gl.getAttachedShaders(program)?.map((stage) => gl.getShaderInfoLog(stage));
        throw new Error(
          `a shader does not compile: ${logs?.join("")}${gl.getProgramInfoLog(program)}`,
        );
      }
      /** @type {Record<string, WebGLUniformLocation?>} */
      const found = {};
      gl.useProgram(program);
      shader.samplers.forEach((name, unit) =>
        gl.uniform1i(gl.getUniformLocation(program, name), unit),
      );
      return (/** @type {string} */ name) => (found[name] ??= gl.getUniformLocation(program, name));
    });
    gl.useProgram(program);
    return locate;
  }

  /** @param {End} end @param {Colours} colours @param {boolean} flipY */
  #useForPicture(end, { mean = 0, std = 1, channels }, flipY) {
    const [gl, { channels: count, shader }] = [this.#gl, imageOf(end)];
    const components = [...(channels ?? "rgba".slice(0, count))].map((letter) =>
      "rgba".indexOf(letter),
    );
    if (components.length !== count || components.includes(-1)) {
      throw new TypeError(
        `channels must be ${count} of the letters "rgba", not ${quoted([channels])}`,
      );
    }
    const locate = this.#use(shader);
    for (const [name, given] of Object.entries({ mean, std })) {
      const values = typeof given === "number" ? Array(count).fill(given) : [...given];
      if (
        values.length !== count ||
        !values.every(Number.isFinite) ||
        (name === "std" && values.includes(0))
      ) {
        throw new TypeError(
          `${name} must be one number or ${count}, and std not 0, but it is ${given}`,
        );
      }
      gl.uniform4fv(locate(name), [...values, 0, 0, 0].slice(0, 4));
    }
    gl.uniform4iv(locate("components"), [...components, 0, 0, 0].slice(0, 4));
    gl.uniform1i(locate("flip_y"), Number(flipY));
    return locate;
  }

  /** @param {number[]} numbers @returns {WebGLFramebuffer} */
  #framebuffer(numbers) {
    const gl = this.#gl;
    return this.#once(`framebuffer ${numbers}`, () => {
      const framebuffer = this.#owned(gl.createFramebuffer(), gl.deleteFramebuffer);
      const points = numbers.map((_, place) => GL.COLOR_ATTACHMENT0 + place);
      gl.bindFramebuffer(GL.FRAMEBUFFER, framebuffer);
      numbers.forEach((number, place) =>
        gl.framebufferTexture2D(
          GL.FRAMEBUFFER,
          points[place],
          GL.TEXTURE_2D,
          this.#textures[number],
          0,
        ),
      );
      if (points.length > 1) gl.drawBuffers(points);
      // WebGL would skip the draws, and say nothing.
      if (points.length && !isComplete(gl)) throw new Error("the GPU cannot draw to a texture");
      return framebuffer;
    });
  }

  /** @param {number} [format] */
  #newTexture(format, width = 0, height = 0) {
    const gl = this.#gl;
    const texture = this.#owned(gl.createTexture(), gl.deleteTexture);
    gl.activeTexture(GL.TEXTURE0);
    gl.bindTexture(GL.TEXTURE_2D, texture);
    if (format) gl.texStorage2D(GL.TEXTURE_2D, 1, format, width, height);
    return texture;
  }

  /** @template T @param {T} object @param {(object: T) => void} remove */
  #owned(object, remove) {
    this.#releases.push(() => this.#lost || remove.call(this.#gl, object));
    return object;
  }

  /** @template T @param {unknown} key @param {() => T} make @returns {T} */
  #once(key, make) {
    if (!this.#made.has(key)) this.#made.set(key, make());
    return this.#made.get(key);
  }

  #checkUsable() {
    if (this.#disposed) throw new Error("the model has been disposed");
    if (this.#lost || this.#gl.isContextLost()) {
      throw new Error("the WebGL context was lost: load the model again once it is restored");
    }
  }

  /** @param {() => boolean} isDone */
  async #until(isDone) {
    for (this.#checkUsable(); !isDone(); this.#checkUsable())
      await new Promise((wake) => setTimeout(wake));
  }

  /** Set the application's state aside for the work, and put it back. @template T @param {() => T} work */
  #asGuest(work) {
    const gl = this.#gl;
    this.#checkUsable();
    if (
      gl.getParameter(GL.TRANSFORM_FEEDBACK_ACTIVE) &&
      !gl.getParameter(GL.TRANSFORM_FEEDBACK_PAUSED)
    ) {
      throw new Error("the model cannot run during transform feedback: end that first");
    }
    const vertices = this.#once("vertices", () =>
      this.#owned(gl.createVertexArray(), gl.deleteVertexArray),
    );
    // It reads any texture as it is, also one that lacks mipmaps or cannot be filtered.
    const sampler = this.#once("sampler", () => {
      const plain = this.#owned(gl.createSampler(), gl.deleteSampler);
      gl.samplerParameteri(plain, GL.TEXTURE_MIN_FILTER, GL.NEAREST);
      gl.samplerParameteri(plain, GL.TEXTURE_MAG_FILTER, GL.NEAREST);
      return plain;
    });
    /** @type {(() => void)[]} */
    const undo = [];
    /** @param {number} name @param {(value: any) => void} set @param {unknown} [ours] */
    const replace = (name, set, ours) => {
      const theirs = gl.getParameter(name);
      undo.unshift(() => set(theirs));
      if (ours !== undefined) set(ours);
    };
    replace(GL.CURRENT_PROGRAM, (program) => gl.useProgram(program));
    replace(GL.VERTEX_ARRAY_BINDING, (array) => gl.bindVertexArray(array), vertices);
    replace(GL.DRAW_FRAMEBUFFER_BINDING, (each) => gl.bindFramebuffer(GL.DRAW_FRAMEBUFFER, each));
    replace(GL.READ_FRAMEBUFFER_BINDING, (each) => gl.bindFramebuffer(GL.READ_FRAMEBUFFER, each));
    replace(GL.PIXEL_PACK_BUFFER_BINDING, (each) => gl.bindBuffer(GL.PIXEL_PACK_BUFFER, each));
    replace(
      GL.PIXEL_UNPACK_BUFFER_BINDING,
      (each) => gl.bindBuffer(GL.PIXEL_UNPACK_BUFFER, each),
      null,
    );
    replace(GL.VIEWPORT, ([x, y, width, height]) => gl.viewport(x, y, width, height));
    replace(GL.COLOR_WRITEMASK, ([r, g, b, a]) => gl.colorMask(r, g, b, a), [
      true,
      true,
      true,
      true,
    ]);
    replace(GL.UNPACK_ALIGNMENT, (value) => gl.pixelStorei(GL.UNPACK_ALIGNMENT, value), 4);
    for (const mode of PIXEL_MODES) replace(mode, (value) => gl.pixelStorei(mode, value), 0);
    for (const name of SWITCHES)
      replace(name, (on) => (on ? gl.enable(name) : gl.disable(name)), false);
    replace(GL.ACTIVE_TEXTURE, (unit) => gl.activeTexture(unit));
    for (let unit = 0; unit < this.#units; unit++) {
      gl.activeTexture(GL.TEXTURE0 + unit);
      replace(GL.SAMPLER_BINDING, (each) => gl.bindSampler(unit, each), sampler);
      replace(GL.TEXTURE_BINDING_2D, (texture) => {
        gl.activeTexture(GL.TEXTURE0 + unit);
        gl.bindTexture(GL.TEXTURE_2D, texture);
      });
    }
    try {
      const result = work();
      this.#checkUsable();
      return result;
    } finally {
      for (const step of undo) step();
    }
  }
}

/** @param {URL} url @param {RequestInit} options */
async function fetched(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) throw new Error(`${url} cannot be loaded: the server says ${response.status}`);
  return response;
}

/** @param {URL} url @param {number} size @param {AbortSignal | undefined} signal @param {(bytes: number) => void} onBytes */
async function download(url, size, signal, onBytes) {
  const reader = (await fetched(url, { signal })).body?.getReader();
  const data = new Uint8Array(size);
  let count = 0;
  // A connection that breaks ends the file early.
  for (let part; (part = (await reader?.read().catch(() => signal?.throwIfAborted()))?.value);) {
    if (count + part.length <= size) data.set(part, count);
    onBytes(Math.min((count += part.length), size));
  }
  if (count === size) return data;
  throw new Error(
    `${url} is ${count < size ? "truncated" : "too long"}: it has ${count} bytes, not ${size}`,
  );
}

/** @param {WebGL2RenderingContext} gl @param {WebGLTexture?} texture */
function attach(gl, texture) {
  gl.framebufferTexture2D(GL.FRAMEBUFFER, GL.COLOR_ATTACHMENT0, GL.TEXTURE_2D, texture, 0);
}

/** Of the first attachment of the bound framebuffer. @param {WebGL2RenderingContext} gl */
function holdsColours(gl) {
  /** @param {number} name */
  const ask = (name) =>
    gl.getFramebufferAttachmentParameter(GL.FRAMEBUFFER, GL.COLOR_ATTACHMENT0, name);
  if (!ask(GL.FRAMEBUFFER_ATTACHMENT_OBJECT_TYPE)) return false;
  const kind = ask(GL.FRAMEBUFFER_ATTACHMENT_COMPONENT_TYPE);
  return ask(GL.FRAMEBUFFER_ATTACHMENT_RED_SIZE) > 0 && kind !== GL.INT && kind !== GL.UNSIGNED_INT;
}

/** @param {End} end */
function imageOf({ name, dtype, shape, picture }) {
  if (picture) return picture;
  throw new TypeError(
    `${quoted([name])} is ${dtype} [${shape}], not one picture of 1, 3 or 4 channels`,
  );
}

/** @param {WebGL2RenderingContext} gl */
const isComplete = (gl) => gl.checkFramebufferStatus(GL.FRAMEBUFFER) === GL.FRAMEBUFFER_COMPLETE;
/** @param {any} value @returns {value is Picture} */
const isPicture = (value) =>
  value instanceof WebGLTexture || value?.width !== undefined || value?.displayWidth !== undefined;
/** @param {any} picture */
const hasPixels = (picture) =>
  picture.complete !== false &&
  !(picture.readyState < 2) &&
  (picture.naturalWidth ??
    picture.videoWidth ??
    picture.displayWidth ??
    picture.width * picture.height) > 0;
/** @param {string} dtype */
const arrayFor = (dtype) => ARRAYS[dtype] ?? Uint8Array;
/** @param {number[]} shape */
const countOf = (shape) => shape.reduce((count, size) => count * size, 1);
/** @param {Store} store */
const sizeOf = ({ bits, texels }) => (texels * bits) / 2;
/** @param {unknown[]} names */
const quoted = (names) => names.map((name) => JSON.stringify(name)).join(", ");
