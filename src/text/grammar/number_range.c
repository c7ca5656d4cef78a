#include "text/grammar/number_range.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* An open side ends within 64 bits, where every reader of JSON can follow. */
#define OPEN_END 9e18L
#define LARGEST 1e40L
enum { USUAL_PLACES = 17, MOST_PLACES = 56, MOST_DIGITS = 128, LEAST_EXPONENT = -300 };

/* The digits before the point, and then a fixed number of places. */
typedef struct {
    char digits[MOST_DIGITS];
    int whole;
} decimal;

static decimal decimal_of(const char *text, int places) {
    decimal d = {.whole = (int)strspn(text, "0123456789")};
    memset(d.digits, '0', (size_t)d.whole + (size_t)places);
    for (char *digit = d.digits; *text; text++)
        if (*text >= '0' && *text <= '9') *digit++ = *text;
    return d;
}

/* The shortest decimal that reads as `bound`, or else the nearest on the side of `inward`. */
static decimal round_inward(long double bound, int places, int inward) {
    char text[MOST_DIGITS];
    for (int shown = 0; shown <= places; shown++) {
        snprintf(text, sizeof text, "%.*Lf", shown, bound);
        if (strtod(text, NULL) == bound) break;
    }
    if (places && (strtod(text, NULL) - bound) * inward < 0)
        snprintf(text, sizeof text, "%.*Lf", places, bound + inward * powl(10, -places));
    return decimal_of(text, places);
}

typedef struct {
    strbuf *gbnf;
    int places;
    int whole; /* of the numbers being written */
} range_writer;

static bool only(const char *digits, const char *digit) {
    return !digits || !digits[strspn(digits, digit)];
}

static void write_any_digits(const range_writer *w, int done) {
    if (done < w->whole) strbuf_printf(w->gbnf, " [0-9]{%d}", w->whole - done);
    if (done > w->whole)
        strbuf_printf(w->gbnf, " [0-9]{0,%d}", w->whole + w->places - done);
    else if (w->places)
        strbuf_printf(w->gbnf, " (\".\" [0-9]{1,%d})?", w->places);
}

/* The digits that may follow `done` others. `low` and `high` are the rest of each bound, or NULL
 * for one that can no longer be passed. */
static void write_digits(const range_writer *w, int done, const char *low, const char *high) {
    if (only(low, "0")) low = NULL;
    if (only(high, "9")) high = NULL;
    if (!low && !high) {
        write_any_digits(w, done);
        return;
    }
    int first = low ? *low : '0', last = high ? *high : '9';
    strbuf_puts(w->gbnf, done == w->whole ? " (\".\" (" : " ((");
    for (int digit = first, end; digit <= last; digit = end + 1) {
        bool at_low = low && digit == first, at_high = high && digit == last;
        end = at_low || at_high ? digit : last - (high != NULL);
        strbuf_printf(w->gbnf, "%s[%c-%c]", digit == first ? "" : " | ", digit, end);
        write_digits(w, done + 1, at_low ? low + 1 : NULL, at_high ? high + 1 : NULL);
    }
    strbuf_puts(w->gbnf, done >= w->whole && !low ? "))?" : "))");
}

/* One alternative for each count of whole digits. */
static void write_magnitudes(range_writer w, const char *sign, long double low, long double high) {
    if (low > high) return;
    decimal a = round_inward(low, w.places, 1), b = round_inward(high, w.places, -1);
    if (a.whole == b.whole && strcmp(a.digits, b.digits) > 0) return;
    for (w.whole = a.whole; w.whole <= b.whole; w.whole++) {
        decimal power = {"1", w.whole};
        memset(power.digits + 1, '0', (size_t)w.whole + (size_t)w.places - 1);
        strbuf_printf(w.gbnf, " | \"%s\"", sign);
        write_digits(&w, 0, w.whole == a.whole ? a.digits : power.digits,
                     w.whole == b.whole ? b.digits : NULL);
    }
}

static double power_of_ten(int exponent) {
    char text[16];
    snprintf(text, sizeof text, "1e%d", exponent);
    return strtod(text, NULL);
}

/* Where 1 is in range, a model may begin 1e-5, and would be left with 1 if it could not go on. The
 * exponents are those that keep every mantissa from 1 to 10 in range. */
static void write_scientific(range_writer w, const char *sign, long double low, long double high) {
    if (!w.places || low > 1 || high < 1) return;
    int least = 0, most = 0;
    while (least > LEAST_EXPONENT && power_of_ten(least - 1) >= low) least--;
    while (power_of_ten(most + 2) <= high) most++;
    range_writer exponents = {.gbnf = w.gbnf};
    strbuf_puts(w.gbnf, " | ([]");
    write_magnitudes(w, sign, 1, fminl(high, 10));
    strbuf_puts(w.gbnf, ") [eE] (\"-\" \"0\"? ([]");
    write_magnitudes(exponents, "", 0, -least);
    strbuf_puts(w.gbnf, ") | \"+\"? \"0\"? ([]");
    write_magnitudes(exponents, "", 0, most);
    strbuf_puts(w.gbnf, "))");
}

static void write_side(range_writer w, const char *sign, long double low, long double high) {
    write_magnitudes(w, sign, low, high);
    write_scientific(w, sign, low, high);
}

/* The least integer, or double, that a lower bound allows. */
static long double least_allowed(number_bound bound, bool integers) {
    long double least = integers ? ceill(bound.value) : (double)bound.value;
    if (isinf(least) || least > bound.value || (least == bound.value && !bound.exclusive))
        return least;
    return integers && least + 1 > least ? least + 1 : nextafter((double)least, INFINITY);
}

static int places_for(number_bound bound) {
    long double size = fabsl(bound.value);
    if (size == 0 || size >= 1) return USUAL_PLACES;
    return MIN(USUAL_PLACES - (int)log10l(size), MOST_PLACES);
}

void number_range_to_gbnf(number_bound low, number_bound high, bool integers, strbuf *gbnf) {
    long double least = least_allowed(low, integers);
    long double most = -least_allowed((number_bound){-high.value, high.exclusive}, integers);
    least = isinf(least) && most > -OPEN_END / 2 ? -OPEN_END : fmaxl(least, -LARGEST);
    most = isinf(most) && least < OPEN_END / 2 ? OPEN_END : fminl(most, LARGEST);
    range_writer w = {gbnf, integers ? 0 : MAX(places_for(low), places_for(high)), 0};
    strbuf_puts(gbnf, "([]");
    write_side(w, "", least > 0 ? least : 0, most == 0 ? 0 : most);
    if (least < 0) write_side(w, "-", most < 0 ? -most : 0, -least);
    strbuf_putc(gbnf, ')');
}
