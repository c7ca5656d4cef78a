// Reading x in a product. An item is a token, or in a product by experts one choice of a token.

INPUT(SLOT_X, float, x_1);
INPUT(SLOT_X, vec4, x_4);

uint items_per_token() {
    return max(args.choices, 1);
}

uint x_at(uint item) {
    return row_at(SLOT_X, item / items_per_token()) + item % args.parts * args.cols;
}

// Zero past the last column.
vec4 load_x(uint at, uint col) {
    if (ALIGNED) return x_4[(at + col) / 4];
    uvec4 cols = col + uvec4(0, 1, 2, 3), from = at + min(cols, args.cols - 1);
    return mix(vec4(0), vec4(x_1[from.x], x_1[from.y], x_1[from.z], x_1[from.w]),
               lessThan(cols, uvec4(args.cols)));
}
