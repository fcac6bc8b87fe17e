layout(local_size_x = {{ threads }}) in;

// A thread's quad of channels in its tile, whose first output is at (y, x).
struct Place { int index; int image; int y; int x; int quad; };

Place find_place(int group) {
    int index = group * {{ threads }} + int(gl_LocalInvocationID.x);
    int tile = index / quads, line = tile / tiles_across, image = line / tiles_down;
    return Place(index, image, 2 * (line - image * tiles_down), 2 * (tile - line * tiles_across), index - tile * quads);
}
