#include "text/grammar/listed_values.h"

#include "text/grammar/characters.h"
#include "text/grammar/schema_writer.h"
#include "text/json_text.h"

enum { MAX_PROOF_DEPTH = 6 };

static const json_t *value_of_term(const conjunction *c, int index, size_t place) {
    const json_t *constant = term_get(c, index, "const");
    if (constant) return place == 0 ? constant : NULL;
    return json_array_get(term_get(c, index, "enum"), place);
}

static int listing_term(const conjunction *c) {
    int constant = conjunction_find(c, "const", 0);
    return constant != NO_TERM ? constant : conjunction_find(c, "enum", 0);
}

bool lists_values(const conjunction *c) {
    return listing_term(c) != NO_TERM;
}

const json_t *listed_value(const conjunction *c, size_t index) {
    return value_of_term(c, listing_term(c), index);
}

static long double number_of(const json_t *value) {
    return json_is_integer(value) ? (long double)json_integer_value(value) : json_real_value(value);
}

/* The steps to read a value, or to compare it with another. */
static size_t value_steps(const json_t *value) {
    size_t steps = 1 + text_steps(json_string_length(value)), index;
    const char *key;
    json_t *inner;
    json_array_foreach(value, index, inner) steps += value_steps(inner);
    json_object_foreach((json_t *)value, key, inner) {
        steps += text_steps(strlen(key)) + value_steps(inner);
    }
    return steps;
}

static bool are_equal(const json_t *a, const json_t *b) {
    return json_is_number(a) && json_is_number(b) ? number_of(a) == number_of(b) : json_equal(a, b);
}

static keel_status is_in_every_list(schema_reader *r, const conjunction *c, const json_t *value,
                                    bool *found) {
    size_t steps = value_steps(value);
    TRY(schema_spend(r, (1 + steps) * (size_t)c->count));
    *found = true;
    for (int i = 0, source = listing_term(c); i < c->count && *found; i++) {
        const json_t *constant = term_get(c, i, "const"), *list = term_get(c, i, "enum");
        if (constant) *found = are_equal(value, constant);
        if (!list || !*found || (i == source && !constant)) continue;
        TRY(schema_spend(r, steps * json_array_size(list)));
        *found = false;
        for (size_t k = 0; k < json_array_size(list) && !*found; k++)
            *found = are_equal(value, json_array_get(list, k));
    }
    return KEEL_OK;
}

static bool is_in_bounds(const conjunction *c, const json_t *value) {
    if (json_is_string(value)) {
        count_range allowed = conjunction_counts(c, "minLength", "maxLength");
        slice text = {json_string_value(value), json_string_length(value)};
        size_t length = 0;
        for (uint32_t code; take_character(&text, &code);) length++;
        return length >= allowed.least && length <= allowed.most;
    }
    if (!json_is_number(value)) return true;
    number_bound low, high;
    conjunction_bounds(c, &low, &high);
    long double number = number_of(value);
    return (number > low.value || (number == low.value && !low.exclusive)) &&
           (number < high.value || (number == high.value && !high.exclusive));
}

keel_status listed_value_fits(schema_reader *r, const conjunction *c, const json_t *value,
                              bool *fits) {
    unsigned type = type_of_value(value);
    TRY(is_in_every_list(r, c, value, fits));
    *fits = *fits && type & c->types && is_in_bounds(c, value);
    if (type == IS_STRING) return check_patterns(r, c, text_of(value), fits);
    for (int i = 0; i < c->count && *fits && type & c->hinted; i++) {
        const char *keyword = keyword_for_types(c->terms[i].schema, type & ~IS_NUMBER);
        if (keyword) return schema_refuse(r, c->terms[i].schema, keyword, "beside enum or const");
    }
    return KEEL_OK;
}

/* Each of these sets `apart` only if no value satisfies both `a` and `b`. */
static keel_status prove_apart(schema_reader *r, const conjunction *a, const conjunction *b,
                               int depth, bool *apart);

static keel_status values_apart(schema_reader *r, const conjunction *a, const conjunction *b,
                                bool *apart) {
    const json_t *value, *other;
    *apart = true;
    for (size_t i = 0; *apart && (value = listed_value(a, i)); i++) {
        size_t steps = text_steps(json_string_length(value)) + (size_t)b->count;
        TRY(schema_spend(r, (size_t)a->count + steps));
        unsigned type = type_of_value(value);
        if (!(type & a->types & b->types) || !is_in_bounds(b, value)) continue;
        /* Containers are not compared: inside them, jansson tells 1 from 1.0. */
        *apart = lists_values(b) && !(type & (IS_ARRAY | IS_OBJECT));
        for (size_t k = 0; *apart && (other = listed_value(b, k)); k++) {
            TRY(schema_spend(r, steps));
            *apart = !are_equal(value, other);
        }
    }
    return KEEL_OK;
}

static keel_status property_apart(schema_reader *r, const conjunction *a, const conjunction *b,
                                  const char *name, int depth, bool *apart) {
    conjunction in_a, in_b;
    TRY(conjunction_of_property(r, a, name, &in_a));
    TRY(conjunction_of_property(r, b, name, &in_b));
    return prove_apart(r, &in_a, &in_b, depth + 1, apart);
}

static keel_status objects_apart(schema_reader *r, const conjunction *a, const conjunction *b,
                                 int depth, bool *apart) {
    /* A tag is sure to be written only if its union holds for both. */
    int shared = 0;
    while (shared < MIN(a->count, b->count) && a->terms[shared].schema == b->terms[shared].schema)
        shared++;
    json_t *required = json_object(), *value;
    keel_status status =
        required ? conjunction_required(r, a, shared, required) : FAIL_MEMORY(r->err, "the schema");
    if (status == KEEL_OK) status = conjunction_required(r, b, 0, required);
    const char *name;
    json_object_foreach(required, name, value) {
        if (status == KEEL_OK && !*apart) status = property_apart(r, a, b, name, depth, apart);
    }
    json_decref(required);
    return status;
}

static keel_status branches_apart(schema_reader *r, const conjunction *a, const conjunction *b,
                                  int depth, bool *apart) {
    choice_point choice = conjunction_next_choice(a);
    *apart = true;
    for (size_t i = 0; *apart && i < json_array_size(choice.branches); i++) {
        conjunction branch;
        TRY(conjunction_choose(r, a, choice, i, &branch));
        TRY(prove_apart(r, &branch, b, depth + 1, apart));
    }
    return KEEL_OK;
}

static keel_status prove_apart(schema_reader *r, const conjunction *a, const conjunction *b,
                               int depth, bool *apart) {
    unsigned common = a->types & b->types;
    *apart = common == 0;
    if (*apart || depth == MAX_PROOF_DEPTH) return KEEL_OK;
    if (conjunction_next_choice(a).branches) return branches_apart(r, a, b, depth, apart);
    if (conjunction_next_choice(b).branches) return branches_apart(r, b, a, depth, apart);
    if (lists_values(a)) return values_apart(r, a, b, apart);
    if (lists_values(b)) return values_apart(r, b, a, apart);
    return common == IS_OBJECT ? objects_apart(r, a, b, depth, apart) : KEEL_OK;
}

keel_status check_exclusive(schema_reader *r, const conjunction *c, choice_point choice) {
    for (size_t i = 0; i < json_array_size(choice.branches); i++) {
        conjunction a, b;
        TRY(conjunction_choose(r, c, choice, i, &a));
        for (size_t k = 0; k < i; k++) {
            bool apart;
            TRY(conjunction_choose(r, c, choice, k, &b));
            TRY(prove_apart(r, &a, &b, 0, &apart));
            if (apart) continue;
            error_set(r->err, KEEL_ERROR_UNSUPPORTED,
                      "use anyOf, or give each branch a required property with its own const",
                      "cannot be enforced, since a value may fit both branch %zu and branch %zu", k,
                      i);
            schema_blame(r, c->terms[choice.term].schema, "oneOf", KEEL_ERROR_UNSUPPORTED);
            return schema_pass_over(r, "oneOf") ? KEEL_OK : KEEL_ERROR_UNSUPPORTED;
        }
    }
    return KEEL_OK;
}
