// One value of a mask laid over a whole frame. Each mask covers the `image` that a network saw,
// at any resolution. `crops` has, for each image, its region of the frame and the box that shows it.
ivec4 rectangle(int first) {
    return ivec4(get_crops(first), get_crops(first + 1), get_crops(first + 2), get_crops(first + 3));
}

{{ T }} compute(int index) {
    int line = index / frame[0], mask = line / frame[1], crop = mask / masks_per_crop;
    ivec4 region = rectangle(8 * crop), box = rectangle(8 * crop + 4);
    if (flip_y != 0) region.y = frame[1] - region.y - region.w;
    ivec2 at = ivec2(index - line * frame[0], line - mask * frame[1]) - region.xy;
    if (any(lessThan(at, ivec2(0))) || any(greaterThanEqual(at, region.zw))) return {{ T }}(0);

    vec2 scale = vec2(masks_shape[2], masks_shape[1]) / vec2(image[0], image[1]);
    vec2 centre = (vec2(box.xy) + (vec2(at) + 0.5) * vec2(box.zw) / vec2(region.zw)) * scale;
    // What a mask says of a letterbox's bars stays out. The margin is for rounding.
    ivec2 first = ivec2(vec2(box.xy) * scale + 1e-3);
    ivec2 last = max(ivec2(vec2(box.xy + box.zw) * scale - 1e-3), first);
    last = min(last, ivec2(masks_shape[2], masks_shape[1]) - 1);
{% if output.kind == "float" %}
    vec2 position = clamp(centre - 0.5, vec2(first), vec2(last));
    ivec2 low = ivec2(position), high = min(low + 1, last);
    {{ T }} right = position.x - float(low.x), down = position.y - float(low.y);
    return mix(mix(get_masks(mask, low.y, low.x), get_masks(mask, low.y, high.x), right),
               mix(get_masks(mask, high.y, low.x), get_masks(mask, high.y, high.x), right), down);
{% else %}
    ivec2 nearest = clamp(ivec2(centre), first, last);
    return get_masks(mask, nearest.y, nearest.x);
{% endif %}
}
