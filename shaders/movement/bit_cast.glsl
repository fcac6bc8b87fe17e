{% from "stage/accessors" import decode, encode %}
{{ T }} compute(int index) {
    {{ x.type }} value = get_x(index);
{% if x.dtype == "float32" %}
    uint bits = floatBitsToUint(value);
{% else %}
    {{ "uvec2" if x.bits == 64 else "uint" }} bits = {{ encode(dict(x, native=false, format={"code": "u4"}), "value") }};
{% endif %}
    return {{ decode(output, "bits") }};
}
