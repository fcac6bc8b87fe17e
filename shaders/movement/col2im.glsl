{# x is (image, position in the block, block). Each pixel sums the blocks that cover it. #}
{{ T }} compute(int at[RANK]) {
    {{ T }} total = {{ T }}(0);
    for (int position = 0; position < x_shape[1]; position++) {
        int rest = position, block = 0, block_stride = 1, start;
        bool covers = true;
{% for axis in range(output.rank - 2, -1, -1) %}
        start = at[{{ axis + 1 }}] + before[{{ axis }}] - rest % block_shape[{{ axis }}] * dilations[{{ axis }}];
        covers = covers && start >= 0 && abs(start) % strides[{{ axis }}] == 0
            && start < blocks[{{ axis }}] * strides[{{ axis }}];
        block += abs(start) / strides[{{ axis }}] * block_stride;
        block_stride *= blocks[{{ axis }}];
        rest /= block_shape[{{ axis }}];
{% endfor %}
        if (covers) total = {{ "maximum" if T == "bool" else "add" }}(total, get_x(at[0], position, block));
    }
    return total;
}
