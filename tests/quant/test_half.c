#include "support/unit.h"

#include <math.h>

#include "quant/half.h"

typedef struct {
    int fraction_bits, bias;
    uint16_t infinity;
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
} format;

static const format FORMATS[] = {{10, 15, 0x7c00, f16_to_f32, f32_to_f16},
                                 {7, 127, 0x7f80, bf16_to_f32, f32_to_bf16}};
enum { SIGN = 0x8000 };

/* IEEE 754's definition. For infinity's bits it gives the next power of two, as rounding does. */
static double value_of(const format *f, int bits) {
    int one = 1 << f->fraction_bits, exponent = bits / one;
    return ldexp(bits % one + (exponent ? one : 0), MAX(exponent, 1) - f->bias - f->fraction_bits);
}

static void check_narrows(const format *f, float value, int bits) {
    CHECK_THAT(f->narrow(value) == bits && f->narrow(-value) == (bits | SIGN), "%a", value);
}

TEST(every_finite_value_widens_exactly) {
    for (const format *f = FORMATS; f < FORMATS + COUNT_OF(FORMATS); f++)
        for (int bits = 0; bits < f->infinity; bits++) {
            float value = (float)value_of(f, bits);
            CHECK(bits_of_float(f->widen(bits)) == bits_of_float(value));
            CHECK(bits_of_float(f->widen(bits | SIGN)) == bits_of_float(-value));
        }
}

TEST(narrowing_takes_the_nearest_and_on_a_tie_the_even) {
    for (const format *f = FORMATS; f < FORMATS + COUNT_OF(FORMATS); f++)
        for (int bits = 0; bits < f->infinity; bits++) {
            float middle = (float)((value_of(f, bits) + value_of(f, bits + 1)) / 2);
            check_narrows(f, (float)value_of(f, bits), bits);
            check_narrows(f, nextafterf(middle, 0), bits);
            check_narrows(f, middle, bits + bits % 2);
            check_narrows(f, nextafterf(middle, INFINITY), bits + 1);
        }
}

TEST(infinities_and_nans_stay_what_they_are) {
    for (const format *f = FORMATS; f < FORMATS + COUNT_OF(FORMATS); f++) {
        CHECK(f->widen(f->infinity) == INFINITY && f->widen(f->infinity | SIGN) == -INFINITY);
        check_narrows(f, INFINITY, f->infinity);
        check_narrows(f, 0x1.fffffep127f, f->infinity);
        for (int bits = f->infinity + 1; bits < SIGN; bits++) CHECK(isnan(f->widen(bits)));
        CHECK(isnan(f->widen(f->narrow(float_from_bits(0x7f800001)))));
        CHECK(isnan(f->widen(f->narrow(float_from_bits(0xffffffff)))));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_finite_value_widens_exactly),
        cmocka_unit_test(narrowing_takes_the_nearest_and_on_a_tie_the_even),
        cmocka_unit_test(infinities_and_nans_stay_what_they_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
