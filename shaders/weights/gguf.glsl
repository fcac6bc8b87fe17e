{# Decodes GGUF's block formats. Offsets count bytes from the start of the block. #}
{% set format = format.gguf %}
int block_start;

int byte_at(int offset) { return int(get_codes(block_start + offset)); }
int signed_byte_at(int offset) { return (byte_at(offset) ^ 128) - 128; }
int word_at(int offset) { return byte_at(offset) | byte_at(offset + 1) << 8; }
uint long_at(int offset) { return uint(word_at(offset)) | uint(word_at(offset + 2)) << 16; }
float half_at(int offset) { return decode_float16(uint(word_at(offset))); }

// Item i of fields of `bits` bits, which fill the low bits of `width` bytes before the next higher.
int field(int offset, int bits, int width, int i) {
    int plane = i / width, planes = 8 / bits;
    int stored = byte_at(offset + plane / planes * width + i % width);
    return (stored >> (plane % planes * bits)) & ((1 << bits) - 1);
}

float sign_from(int signs, int i) { return ((signs >> (i & 7)) & 1) == 0 ? 1.0 : -1.0; }

// Seven stored signs, and an eighth that makes the number of minuses even.
int with_parity(int signs) {
    int folded = signs ^ (signs >> 4);
    folded ^= folded >> 2;
    return signs | ((folded ^ (folded >> 1)) & 1) << 7;
}

const float NONLINEAR_LEVELS[16] = float[16](
    -127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0,
    1.0, 13.0, 25.0, 38.0, 53.0, 69.0, 89.0, 113.0);

// These formats have no negative zero.
float float4_level(int code) { return decode_float4_e2m1fn(code == 8 ? 0u : uint(code)); }

// One of eight 6-bit numbers: four whole at `offset`, and four in its spare bits and a nibble.
int six_bits(int offset, int nibble, int j) {
    int stored = byte_at(offset + (j & 3));
    return j < 4 ? stored & 63 : field(12, 4, 4, 4 * nibble + (j & 3)) | (stored >> 6) << 4;
}

float decoded(int i) {
    int group = i / 32, eighth = i / 8, within = eighth & 3;
{% if format == "q1_0" %}
    return -half_at(0) * sign_from(byte_at(2 + eighth), i);
{% elif format == "q2_0" %}
    return half_at(0) * float(field(2, 2, 1, i) - 1);
{% elif format == "q4_0" %}
    return half_at(0) * float(field(2, 4, 16, i) - 8);
{% elif format == "q4_1" %}
    return half_at(0) * float(field(4, 4, 16, i)) + half_at(2);
{% elif format == "q5_0" %}
    return half_at(0) * float(field(6, 4, 16, i) + 16 * field(2, 1, 1, i) - 16);
{% elif format == "q5_1" %}
    return half_at(0) * float(field(8, 4, 16, i) + 16 * field(4, 1, 1, i)) + half_at(2);
{% elif format in ("q8_0", "q8_1") %}
    return half_at(0) * float(signed_byte_at({{ block.bytes - 32 }} + i));
{% elif format == "q8_k" %}
    return uintBitsToFloat(long_at(0)) * float(signed_byte_at(4 + i));
{% elif format == "q2_k" %}
    int scales = byte_at(i / 16);
    return half_at(80) * float((scales & 15) * field(16, 2, 32, i)) - half_at(82) * float(scales >> 4);
{% elif format == "q3_k" %}
    int scale = field(96, 4, 8, i / 16) + 16 * field(104, 2, 4, i / 16) - 32;
    return half_at(108) * float(scale) * float(field(32, 2, 32, i) + 4 * field(0, 1, 32, i) - 4);
{% elif format in ("q4_k", "q5_k") %}
    int level = field({{ block.bytes - 128 }}, 4, 32, i){{ " + 16 * field(16, 1, 32, i)" if format == "q5_k" else "" }};
    return half_at(0) * float(six_bits(4, 0, group) * level) - half_at(2) * float(six_bits(8, 1, group));
{% elif format == "q6_k" %}
    int level = field(0, 4, 64, i) + 16 * field(128, 2, 32, i) - 32;
    return half_at(208) * float(signed_byte_at(192 + i / 16)) * float(level);
{% elif format == "tq1_0" %}
    // A byte is a fraction whose base-3 digits are the values, in runs of 32, 16 and 4 bytes.
    const int POWERS[5] = int[5](1, 3, 9, 27, 81);
    int offset = i < 160 ? 0 : i < 240 ? 32 : 48, width = i < 160 ? 32 : i < 240 ? 16 : 4;
    int j = i - 5 * offset, fraction = (byte_at(offset + j % width) * POWERS[j / width]) & 255;
    return half_at(52) * float((3 * fraction >> 8) - 1);
{% elif format == "tq2_0" %}
    return half_at(64) * float(field(0, 2, 32, i) - 1);
{% elif format == "mxfp4" %}
    float level = float4_level(field(1, 4, 16, i));
    return level == 0.0 ? 0.0 : with_minus(level < 0.0, times_two_to(abs(level), byte_at(0) - 127));
{% elif format == "nvfp4" %}
    int code = byte_at(i / 16), exponent = (code >> 3) & 15;
    int significand = code == 127 ? 0 : (code & 7) + 8 * min(exponent, 1);
    return float(significand << max(exponent, 1)) * 0.0009765625 * float4_level(field(4, 4, 8, i));
{% elif format == "iq4_nl" %}
    return half_at(0) * NONLINEAR_LEVELS[field(2, 4, 16, i)];
{% elif format == "iq4_xs" %}
    int scale = field(4, 4, 1, group) + 16 * field(2, 2, 1, group) - 32;
    return half_at(0) * float(scale) * NONLINEAR_LEVELS[field(8, 4, 16, i)];
{% elif format == "iq1_s" %}
    int extra = word_at(34 + 2 * group);
    int entry = byte_at(2 + eighth) | ((extra >> 3 * within) & 7) << 8;
    float level = get_codebook(8 * entry + (i & 7)) + 0.125 * sign_from(extra >> 15, 0);
    return half_at(0) * float(2 * ((extra >> 12) & 7) + 1) * level;
{% elif format == "iq1_m" %}
    // The block's own scale is spread over the top nibbles of its four words of scales.
    int top = byte_at(49) >> 4 | (byte_at(51) & 240) | (byte_at(53) & 240) << 4 | (byte_at(55) & 240) << 8;
    int extra = field(32, 4, 1, eighth), entry = byte_at(eighth) | (extra & 7) << 8;
    int scale = (word_at(48 + 2 * (i / 64)) >> 3 * (i / 16 & 3)) & 7;
    float level = get_codebook(8 * entry + (i & 7)) + 0.125 * sign_from(extra, 3);
    return decode_float16(uint(top)) * float(2 * scale + 1) * level;
{% else %}
  {# The rest: an odd scale times signed magnitudes from a codebook of runs of 8 or 4. #}
  {% if format in ("iq2_xxs", "iq3_xxs") %}
    uint extra = long_at({{ "6 + 8 * group" if format == "iq2_xxs" else "66 + 4 * group" }});
    int entry = byte_at({{ "2 + 8 * group + within" if format == "iq2_xxs" else "2 + i / 4" }});
    int scale = int(extra >> 28), signs = with_parity(int(extra >> 7 * within) & 127);
  {% elif format == "iq2_xs" %}
    int stored = word_at(2 + 2 * eighth), entry = stored & 511;
    int scale = field(66, 4, 1, i / 16), signs = with_parity(stored >> 9);
  {% elif format == "iq2_s" %}
    int entry = byte_at(2 + eighth) | field(66, 2, 1, eighth) << 8;
    int scale = field(74, 4, 1, i / 16), signs = byte_at(34 + eighth);
  {% elif format == "iq3_s" %}
    int entry = byte_at(2 + i / 4) | field(66, 1, 1, i / 4) << 8;
    int scale = field(106, 4, 1, group), signs = byte_at(74 + eighth);
  {% endif %}
  {% set length, unit = (4, 1.0) if format == "iq3_s" else (4, 0.25) if format == "iq3_xxs" else (8, 0.125) %}
    float magnitude = get_codebook({{ length }} * entry + i % {{ length }});
    return half_at(0) * float(2 * scale + 1) * {{ unit }} * magnitude * sign_from(signs, i);
{% endif %}
}

float weight(int k, int column) {
    const int VALUES = {{ block.values }};
    block_start = (min(column, matrix_width - 1) * (matrix_depth / VALUES) + k / VALUES) * {{ block.bytes }};
    return decoded(k % VALUES);
}

struct Run { int first, column; };
Run fetch_run(int run, int quad) { return Run({{ run }} * run, 4 * quad); }
vec4 scale_of(Run run) { return vec4(1.0); }

float unscaled(Run run, int i, int lane) { return weight(run.first + i, run.column + lane); }
vec4 unscaled(Run run, int i) {
    return vec4(unscaled(run, i, 0), unscaled(run, i, 1), unscaled(run, i, 2), unscaled(run, i, 3));
}
