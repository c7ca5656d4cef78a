// Sines and cosines of any angle.

// The fraction of a turn, in 32 bits, for an angle from 1/2 to 2^55. Vulkan's own sine is good to
// only 11 bits, and only within half a turn.
uint turns_of(float angle) {
    uint bits = magnitude_bits(angle), mantissa = bits & 0x7fffffu | 0x800000u;
    uint top, middle, carried, low, carry;
    umulExtended(mantissa, 0x28be60dbu, top, middle); // 2^64 / (2 pi)
    umulExtended(mantissa, 0x9391054au, carried, low);
    middle = uaddCarry(middle, carried, carry);
    uint shift = 182 - (bits >> 23);
    uvec2 words = shift < 32 ? uvec2(low, middle) : uvec2(middle, top + carry);
    uint turns = words.x >> (shift & 31) | words.y << 1 << (~shift & 31);
    return angle < 0 ? -turns : turns;
}

float cosine_or_sine(float angle, bool sine) {
    if (magnitude_bits(angle) >= INFINITY_BITS) return uintBitsToFloat(NAN_BITS);
    uint quarters = 0;
    if (abs(angle) >= 0.5) {
        uint turns = turns_of(angle);
        quarters = (turns + 0x20000000u) >> 30;
        angle = float(int(turns - (quarters << 30))) * 1.4629180793e-9;
    }
    if (!sine) quarters++;
    float s = angle * angle;
    float value = (quarters & 1) == 0
        ? angle * (1 + s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s / 362880))))
        : 1 + s * (-0.5 + s * (1.0 / 24 + s * (-1.0 / 720 + s / 40320)));
    return (quarters & 2) == 0 ? value : -value;
}
