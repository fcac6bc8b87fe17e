/** The values of a tensor in row-major order. Its `dtype` decides which kind of array it is. */
export type Values =
  | Float32Array
  | Float64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

export interface TensorInfo {
  /** As numpy names it. Floats smaller than "float32" travel as their bits. */
  readonly dtype: string;
  readonly shape: readonly number[];
}

/** A tensor's channel c is `(colour[channels[c]] - mean[c]) / std[c]`, with colours from 0 to 1. */
export interface Colours {
  mean?: number | readonly number[];
  std?: number | readonly number[];
  /** One letter of "rgba" for each channel, such as "bgr". */
  channels?: string;
  /** Whether the picture's first row is its lowest. Default: so for all but DOM pictures. */
  flipY?: boolean;
}

export type Picture = WebGLTexture | TexImageSource;
/** A picture is scaled to the input's size. */
export type Feed =
  (Values & { shape?: readonly number[] }) | Picture | (Colours & { picture: Picture });
export type Results = Record<string, Values & { shape: readonly number[] }>;

export interface Drawing extends Colours {
  /** Default: the canvas. */
  target?: WebGLFramebuffer | WebGLTexture | null;
  /** x, y, width and height. Default: all of the canvas, and otherwise the output's own size. */
  region?: readonly number[];
}

export interface Model {
  readonly inputs: Readonly<Record<string, TensorInfo>>;
  readonly outputs: Readonly<Record<string, TensorInfo>>;
  /** Run the model, and read back the named outputs, or all. It does not block the page. */
  run(feeds: Record<string, Feed>, names?: readonly string[]): Promise<Results>;
  /** Run the model, and leave the outputs on the GPU. The promise tells of wrong feeds. */
  compute(feeds: Record<string, Feed>): Promise<void>;
  /** Draw an output of the last run, scaled to the region. */
  draw(name: string, options?: Drawing): void;
  /** An output of the last run in an RGBA8 texture, which the model owns and writes again. */
  texture(name: string, options?: Colours): WebGLTexture;
  /** Free all that the model holds in the context. */
  dispose(): void;
}

export interface Progress {
  /** Of the weights that have arrived, and of all. */
  bytes: number;
  totalBytes: number;
  /** Of the shaders that are ready, and of all. */
  shaders: number;
  totalShaders: number;
}

/** Load the export that is served at `folder` into the application's context. */
export function load(
  gl: WebGL2RenderingContext,
  folder: string | URL,
  options?: { onProgress?: (progress: Progress) => void; signal?: AbortSignal },
): Promise<Model>;
