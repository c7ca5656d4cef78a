#include "text/jinja/operators.h"

#include <math.h>

#include "text/jinja/dict.h"
#include "text/jinja/format.h"
#include "text/jinja/iterate.h"
#include "text/jinja/number.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

/* Python's quotient rounds down, so a remainder has the divisor's sign. */
static double divide_floats(jrun *run, joperator op, double a, double b) {
    jrun_spend(run, COST_NUMBER_TEXT); /* fmod is slow on numbers far apart */
    double remainder = fmod(a, b), quotient = (a - remainder) / b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) {
        remainder += b;
        quotient -= 1;
    }
    if (op == J_MODULO) return remainder != 0 ? remainder : copysign(0, b);
    if (quotient == 0) return copysign(0, a / b);
    return floor(quotient) + (quotient - floor(quotient) > 0.5);
}

static double float_arithmetic(jrun *run, joperator op, double a, double b) {
    if (op == J_ADD) return a + b;
    if (op == J_SUBTRACT) return a - b;
    if (op == J_MULTIPLY) return a * b;
    if (op == J_DIVIDE) return a / b;
    if (op != J_POWER) return divide_floats(run, op, a, b);
    double power = pow(a, b);
    if (isfinite(a) && isfinite(b) && !isfinite(power))
        JUNSUPPORTED(run, "a power that is not a finite real number");
    return power;
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *power) {
    if (base >= -1 && base <= 1 && exponent > 2) exponent = 2 - exponent % 2;
    for (*power = 1; exponent > 0; exponent--)
        if (__builtin_mul_overflow(*power, base, power)) return true;
    return false;
}

static bool integers_overflow(joperator op, int64_t a, int64_t b, int64_t *result) {
    if (op == J_ADD) return __builtin_add_overflow(a, b, result);
    if (op == J_SUBTRACT) return __builtin_sub_overflow(a, b, result);
    if (op == J_MULTIPLY) return __builtin_mul_overflow(a, b, result);
    if (op == J_POWER) return power_overflows(a, b, result);
    if (a == INT64_MIN && b == -1) return true;
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == J_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static jvalue arithmetic(jrun *run, joperator op, jvalue a, jvalue b) {
    if (!jis_number(a)) jwrong_type(run, a, "a number");
    if (!jis_number(b)) jwrong_type(run, b, "a number");
    if ((op == J_DIVIDE || op == J_FLOOR_DIVIDE || op == J_MODULO) && jreal(b) == 0)
        JFAIL(run, "division by zero");
    bool integers = jis_integer(a) && jis_integer(b);
    if (integers && op == J_DIVIDE && MAX(fabs(jreal(a)), fabs(jreal(b))) >= 0x1p53)
        jnumber_too_large(run);
    jvalue result = jint(0);
    if (!integers || op == J_DIVIDE || (op == J_POWER && b.integer < 0))
        result = jfloat(float_arithmetic(run, op, jreal(a), jreal(b)));
    else if (integers_overflow(op, a.integer, b.integer, &result.integer))
        jnumber_too_large(run);
    result.typed = a.typed || b.typed;
    return result;
}

static bool can_grow(jvalue v) {
    return v.kind == J_STRING || jis_array(v);
}

static jvalue add(jrun *run, jvalue left, jvalue right) {
    if (!can_grow(left)) return arithmetic(run, J_ADD, left, right);
    if (left.kind != right.kind) jwrong_type(run, right, jtype_name(left));
    if (left.markup || right.markup) return jconcat(run, jescape(run, left), jescape(run, right));
    return jconcat(run, left, right);
}

static jvalue repeat(jrun *run, jvalue sequence, jvalue times) {
    int64_t count = jneed_integer(run, times);
    jvalue result = jpart(sequence, 0, 0);
    for (; count > 0 && sequence.size; count--) {
        jrun_spend(run, COST_OPERATION);
        result = jconcat(run, result, sequence);
    }
    return result;
}

static jvalue join(jrun *run, jvalue left, jvalue right) {
    left = jstr(run, left);
    left.markup = false;
    return jconcat(run, left, jstr(run, right));
}

static bool contains(jrun *run, jvalue whole, jvalue wanted) {
    if (whole.kind == J_STRING) return jtext_find(run, whole, jneed_string(run, wanted), 0) >= 0;
    if (whole.kind == J_DICT) return jdict_get(run, whole.dict, wanted).kind != J_ABSENT;
    jiterator *items = jiterate(run, whole);
    for (jvalue item; (item = jnext(run, items)).kind != J_ABSENT;)
        if (jequal(run, item, wanted)) return true;
    return false;
}

jvalue joperate(jrun *run, joperator op, jvalue left, jvalue right) {
    static const int accepted_orders[] = {
        [J_LT] = J_LESS, [J_LE] = J_LESS | J_SAME, [J_GT] = J_GREATER, [J_GE] = J_GREATER | J_SAME};
    switch (op) {
    case J_ADD:
        return add(run, left, right);
    case J_JOIN:
        return join(run, left, right);
    case J_EQ:
    case J_NE:
        return jbool(jequal(run, left, right) == (op == J_EQ));
    case J_IN:
    case J_NOT_IN:
        return jbool(contains(run, right, left) == (op == J_IN));
    case J_LT:
    case J_LE:
    case J_GT:
    case J_GE:
        return jbool(jcompare(run, left, right) & accepted_orders[op]);
    default:
        if (op == J_MULTIPLY && can_grow(left)) return repeat(run, left, right);
        if (op == J_MULTIPLY && can_grow(right)) return repeat(run, right, left);
        if (op == J_MODULO && left.kind == J_STRING) return jformat_percent(run, left, right);
        if (left.kind == J_VIEW || right.kind == J_VIEW)
            JUNSUPPORTED(run, "views of dicts as sets");
        return arithmetic(run, op, left, right);
    }
}
