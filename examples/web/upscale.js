// Render to a small texture, and have a network enlarge it into another. No pixel leaves the GPU.
import { load } from "./model/player.js";

const TRIANGLE = `#version 300 es
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }`;

const canvas = document.querySelector("canvas");
// A canvas with several samples could not be copied to.
const gl = canvas.getContext("webgl2", { antialias: false });
const model = await load(gl, "./model/");
const [, , height, width] = model.inputs.frame.shape;
[canvas.width, canvas.height] = [2 * width, 2 * height];

function newTarget(...size) {
  const [texture, framebuffer] = [gl.createTexture(), gl.createFramebuffer()];
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texStorage2D(gl.TEXTURE_2D, 1, gl.RGBA8, ...size);
  gl.bindFramebuffer(gl.FRAMEBUFFER, framebuffer);
  gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
  return { texture, framebuffer };
}
const [small, large] = [newTarget(width, height), newTarget(2 * width, 2 * height)];

const scene = gl.createProgram();
const fragment = await (await fetch("scene.frag")).text();
for (const [kind, source] of [
  [gl.VERTEX_SHADER, TRIANGLE],
  [gl.FRAGMENT_SHADER, fragment],
]) {
  const shader = gl.createShader(kind);
  gl.shaderSource(shader, source);
  gl.compileShader(shader);
  gl.attachShader(scene, shader);
}
gl.linkProgram(scene);
// The model leaves this state as it is, so it is set once.
gl.useProgram(scene);
gl.uniform2f(gl.getUniformLocation(scene, "size"), width, height);
gl.viewport(0, 0, width, height);

function show({ framebuffer }, from, to) {
  gl.bindFramebuffer(gl.READ_FRAMEBUFFER, framebuffer);
  gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, null);
  gl.blitFramebuffer(...from, ...to, gl.COLOR_BUFFER_BIT, gl.LINEAR);
}

for (let frames = 1, last = performance.now(); ; frames++) {
  const now = await new Promise(requestAnimationFrame);
  gl.bindFramebuffer(gl.FRAMEBUFFER, small.framebuffer);
  gl.uniform1f(gl.getUniformLocation(scene, "time"), now / 1000);
  gl.drawArrays(gl.TRIANGLES, 0, 3);

  await model.compute({ frame: small.texture });
  model.draw("upscaled", { target: large.texture });

  const right = [width, 0, 2 * width, 2 * height];
  show(small, [0, 0, width, height], [0, 0, 2 * width, 2 * height]);
  show(large, right, right);
  document.querySelector("#status").textContent =
    `Frame ${frames}: ${Math.abs(now - last).toFixed(0)} ms`;
  last = now;
}
