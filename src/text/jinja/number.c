#include "text/jinja/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/jinja/letters.h"
#include "text/jinja/text.h"

void jnumber_too_large(jrun *run) {
    JUNSUPPORTED(run, "an integer this large");
}

static int digit_value(jchar c) {
    if (jchar_is_digit(c)) return (int)c - '0';
    c |= 0x20;
    return c >= 'a' && c <= 'z' ? (int)c - 'a' + 10 : INT32_MAX;
}

size_t jnumber_skip_digits(jvalue text, size_t from, int base) {
    for (size_t end = from;;) {
        size_t next = end + (end > from && jtext_at(text, end) == '_');
        if (digit_value(jtext_at(text, next)) >= base) return end;
        end = next + 1;
    }
}

/* Returns where the digits start. */
static size_t begin_number(jrun *run, jvalue text) {
    jrun_spend(run, COST_NUMBER_TEXT + text.size * (size_t)COST_UNICODE);
    for (size_t i = 0; i < text.size; i++)
        if (jchar_is_decimal(text.chars[i]) && !jchar_is_digit(text.chars[i]))
            JUNSUPPORTED(run, "digits other than 0 to 9");
    return jchar_among(jtext_at(text, 0), "+-");
}

jvalue jnumber_parse_int(jrun *run, jvalue text, int base) {
    size_t start = begin_number(run, text);
    if (start == text.size || jnumber_skip_digits(text, start, base) != text.size) return JABSENT;
    int64_t sum = 0;
    for (size_t i = start; i < text.size; i++)
        if (jtext_at(text, i) != '_' &&
            (__builtin_mul_overflow(sum, base, &sum) ||
             __builtin_add_overflow(sum, digit_value(jtext_at(text, i)), &sum)))
            jnumber_too_large(run);
    return jint(jtext_at(text, 0) == '-' ? -sum : sum);
}

static size_t copy_digits(char *to, jvalue text, size_t start, size_t end) {
    size_t count = 0;
    for (size_t i = start; i < end; i++)
        if (jchar_is_digit(text.chars[i])) to[count++] = (char)jtext_at(text, i);
    return count;
}

/* strtod gets digits and an exponent, since its decimal point depends on the locale. */
static jvalue parse_unsigned_float(jrun *run, jvalue text) {
    enum { EXPONENT_ROOM = 24 };
    int word = jtext_word_number(text, "nan inf infinity");
    if (word >= 0) return jfloat(word ? INFINITY : NAN);
    size_t point = jnumber_skip_digits(text, 0, 10);
    size_t end = jtext_at(text, point) == '.' ? jnumber_skip_digits(text, point + 1, 10) : point;
    jvalue exponent = end == text.size ? jint(0) : JABSENT;
    if (jtext_at(text, end) == 'e')
        exponent = jnumber_parse_int(run, jpart(text, end + 1, text.size), 10);
    char *digits = jrun_alloc(run, end + EXPONENT_ROOM, 1);
    size_t whole = copy_digits(digits, text, 0, point);
    size_t fraction = copy_digits(digits + whole, text, point, end);
    if (whole + fraction == 0 || exponent.kind == J_ABSENT) return JABSENT;
    snprintf(digits + whole + fraction, EXPONENT_ROOM, "e%" PRId64,
             MAX(exponent.integer, INT32_MIN) - (int64_t)fraction);
    return jfloat(strtod(digits, NULL));
}

jvalue jnumber_parse_float(jrun *run, jvalue text) {
    jvalue rest = jpart(text, begin_number(run, text), text.size);
    jvalue number = parse_unsigned_float(run, jtext_recase(run, rest, J_LOWER));
    if (number.kind == J_FLOAT && jtext_at(text, 0) == '-') number.real = -number.real;
    return number;
}

jvalue jnumber_to_int(jrun *run, jvalue number) {
    if (!jis_number(number)) jwrong_type(run, number, "a number");
    if (number.kind == J_FLOAT) {
        if (!(fabs(number.real) < 0x1p63)) jnumber_too_large(run);
        number.integer = (int64_t)number.real;
    }
    number.kind = J_INT;
    return number;
}

typedef struct {
    uint64_t digits;
    int exponent; /* of the last digit */
} decimal;

static decimal rounded_decimal(double real, int count) {
    char text[40];
    snprintf(text, sizeof text, "%.*e", count - 1, real);
    decimal result = {0};
    const char *at = text;
    for (; *at != 'e'; at++)
        if (jchar_is_digit((uint8_t)*at)) result.digits = result.digits * 10 + (*at - '0');
    result.exponent = (int)strtol(at + 1, NULL, 10) - (count - 1);
    return result;
}

static bool reads_back_as(decimal candidate, double real) {
    char text[40];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", candidate.digits, candidate.exponent);
    return strtod(text, NULL) == real;
}

static decimal shortest_decimal(jrun *run, double real) {
    for (int count = isnormal(real) ? 15 : 1;; count++) {
        jrun_spend(run, 4 * (size_t)COST_NUMBER_TEXT);
        decimal nearest = rounded_decimal(real, count);
        if (count == 17 || reads_back_as(nearest, real)) return nearest;
        nearest.digits++; /* at a power of two, the gap above is wider than the gap below */
        if (reads_back_as(nearest, real)) return nearest;
    }
}

static void format_magnitude(jrun *run, double real, char *text, size_t size) {
    static const char zeros[] = "0000000000000000";
    decimal shortest = shortest_decimal(run, real);
    char digits[24];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, shortest.digits);
    int point = count + shortest.exponent;
    while (count > 1 && digits[count - 1] == '0') digits[--count] = '\0';
    if (point > 16 || point < -3)
        snprintf(text, size, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1,
                 point - 1);
    else if (point <= 0)
        snprintf(text, size, "0.%.*s%s", -point, zeros, digits);
    else if (point >= count)
        snprintf(text, size, "%s%.*s.0", digits, point - count, zeros);
    else
        snprintf(text, size, "%.*s.%s", point, digits, digits + point);
}

void jnumber_put(jrun *run, jvalue number) {
    char text[64];
    if (number.kind != J_FLOAT) {
        jrun_spend(run, COST_NUMBER_TEXT / 8);
        snprintf(text, sizeof text, "%" PRId64, number.integer);
    } else if (isfinite(number.real)) {
        if (signbit(number.real)) jtext_put_ascii(run, "-", number.typed);
        format_magnitude(run, fabs(number.real), text, sizeof text);
    } else {
        snprintf(text, sizeof text, "%s",
                 isnan(number.real) ? "nan"
                 : number.real < 0  ? "-inf"
                                    : "inf");
    }
    jtext_put_ascii(run, text, number.typed);
}
