// Runs each export that the site lists on its stored feeds, all in one context.
import { load } from "./player.js";

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bfloat16: Uint16Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
}; // prettier-ignore

async function runOne(gl, folder) {
  const model = await load(gl, folder);
  try {
    const feeds = {};
    for (const [number, [name, { dtype }]] of Object.entries(model.inputs).entries()) {
      const bytes = await (await fetch(`${folder}/feed-${number}`)).arrayBuffer();
      feeds[name] = new (ARRAYS[dtype] ?? Uint8Array)(bytes);
    }
    return Object.entries(await model.run(feeds)).map(([name, values]) => {
      const bytes = new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
      return { name, ...model.outputs[name], shape: values.shape, data: bytes.toBase64() };
    });
  } finally {
    model.dispose();
  }
}

export default async function () {
  const gl = document.createElement("canvas").getContext("webgl2");
  const results = {};
  for (const folder of await (await fetch("./folders.json")).json()) {
    results[folder] = await runOne(gl, folder).catch(String);
    if (gl.getError()) results[folder] = "WebGL reported an error";
  }
  const name = gl.getExtension("WEBGL_debug_renderer_info").UNMASKED_RENDERER_WEBGL;
  return { renderer: gl.getParameter(name), results };
}
