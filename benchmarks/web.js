// The page's side of web.py. Each peer opens the model, and gives a function that runs it.
import { load } from "./export/player.js";

const SHAPE = [1, 3, 224, 224];
const gl = document.createElement("canvas").getContext("webgl2");
let version;

async function onnxRuntime(script, provider, pack = false) {
  // The query makes another copy of the module, with settings of its own.
  const ort = await import(`./node_modules/onnxruntime-web/dist/${script}?${pack}`);
  version = ort.env.versions.web;
  ort.env.webgl.pack = pack;
  ort.env.wasm.numThreads = navigator.hardwareConcurrency;
  const options = { executionProviders: [provider] };
  const session = await ort.InferenceSession.create("./model.onnx", options);
  return async (image) => (await session.run({ image: new ort.Tensor(image, SHAPE) })).logits.data;
}

const PEERS = {
  async "webgl-engine"() {
    const model = await load(gl, "./export/");
    return async (image) => (await model.run({ image })).logits;
  },
  "ORT WebGL": () => onnxRuntime("ort.webgl.min.mjs", "webgl"),
  "ORT WebGL, packed": () => onnxRuntime("ort.webgl.min.mjs", "webgl", true),
  "ORT WASM": () => onnxRuntime("ort.wasm.bundle.min.mjs", "wasm"),
};

export default async function ({ peers, runs }) {
  const image = new Float32Array(await (await fetch("./feed")).arrayBuffer());
  const opened = [];
  for (const name of peers) {
    const run = await PEERS[name]();
    opened.push({ name, run, values: [...(await run(image))], times: [] });
  }
  // In turn, so that a busy moment of the machine falls on all.
  for (let round = 0; round < runs; round++) {
    for (const { run, times } of opened) {
      const start = performance.now();
      await run(image);
      times.push(performance.now() - start);
    }
  }
  const median = (times) => times.sort((a, b) => a - b)[times.length >> 1];
  const results = opened.map(({ name, values, times }) => [name, { values, ms: median(times) }]);
  const name = gl.getExtension("WEBGL_debug_renderer_info").UNMASKED_RENDERER_WEBGL;
  return { renderer: gl.getParameter(name), version, peers: Object.fromEntries(results) };
}
