{# Applies theta, which is [batch, axis, coefficient], to points that span -1 to 1, last axis first. #}
{{ T }} compute(int at[RANK]) {
    const int AXES = RANK - 2;
    int batch = at[0], row = at[RANK - 1];
    {{ T }} sum = get_theta(batch, row, AXES);
    for (int axis = 0; axis < AXES; axis++) {
        int size = output_shape[AXES - axis], steps = size - align_corners;
        {{ T }} position = steps == 0 ? {{ T }}(-1) : divide({{ T }}(2 * at[AXES - axis] + 1 - size), {{ T }}(steps));
        sum += get_theta(batch, row, axis) * position;
    }
    return sum;
}
