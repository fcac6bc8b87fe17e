{% set convert = {"float": "float", "double": "double", "int": "int", "ivec2": "to_int64"}[T] %}
{{ T }} compute(int index) { return add(get_start(0), multiply({{ convert }}(index), get_delta(0))); }
