// Rows of bytes as rows of 32-bit words, the first byte lowest.
uint compute(int at[RANK]) {
    uvec4 four = get4_bytes(at[0], at[1]);
    return four.x | four.y << 8 | four.z << 16 | four.w << 24;
}
