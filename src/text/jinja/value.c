#include "text/jinja/value.h"

#include "text/jinja/dict.h"
#include "text/jinja/text.h"

/* Values that share a buffer each see a part of it. One that ends at `used` may grow in place. */
typedef struct jroom {
    char *used;
    size_t spare;
} jroom;

jvalue jundefined(jvalue name) {
    if (name.kind != J_STRING) return JUNDEFINED;
    return (jvalue){.kind = J_UNDEFINED, .chars = name.chars, .size = name.size};
}

const char *jtype_name(jvalue v) {
    static const char *const names[] = {
        [J_ABSENT] = "nothing",
        [J_UNDEFINED] = "an undefined value",
        [J_NONE] = "None",
        [J_BOOL] = "a bool",
        [J_INT] = "an integer",
        [J_FLOAT] = "a float",
        [J_STRING] = "a string",
        [J_LIST] = "a list",
        [J_TUPLE] = "a tuple",
        [J_VIEW] = "a view of a dict",
        [J_RANGE] = "a range",
        [J_DICT] = "a dict",
        [J_NAMESPACE] = "a namespace",
        [J_GENERATOR] = "a generator",
        [J_LOOP] = "a loop",
        [J_MACRO] = "a macro",
        [J_FUNCTION] = "a function",
    };
    return names[v.kind];
}

void jwrong_type(jrun *run, jvalue got, const char *wanted) {
    if (got.kind != J_UNDEFINED || got.size == 0)
        JFAIL(run, "expected %s, but found %s", wanted, jtype_name(got));
    JFAIL(run, "'%s' is %s", jtext_utf8(run, got),
          got.forbidden ? "not allowed, since it would change a value" : "undefined");
}

int64_t jneed_integer(jrun *run, jvalue v) {
    if (!jis_integer(v)) jwrong_type(run, v, "an integer");
    return v.integer;
}

jvalue jneed_string(jrun *run, jvalue v) {
    if (v.kind != J_STRING) jwrong_type(run, v, "a string");
    return v;
}

static size_t unit_of(jvalue v) {
    return v.kind == J_STRING ? sizeof(jchar) : sizeof(jvalue);
}

static const char *bytes_of(jvalue v) {
    return v.kind == J_STRING ? (const char *)v.chars : (const char *)v.items;
}

static jvalue with_bytes(jvalue v, const void *bytes) {
    if (v.kind == J_STRING)
        v.chars = bytes;
    else
        v.items = bytes;
    return v;
}

static jvalue move_to_room(jrun *run, jvalue v, size_t wanted) {
    size_t capacity = (wanted + wanted / 2 + 2) * unit_of(v), bytes = v.size * unit_of(v);
    jroom *room = jrun_alloc(run, 1, sizeof *room + capacity);
    char *start = (char *)(room + 1);
    if (bytes) memcpy(start, bytes_of(v), bytes);
    *room = (jroom){start + bytes, capacity - bytes};
    v.room = room;
    return with_bytes(v, start);
}

jvalue jconcat(jrun *run, jvalue left, jvalue right) {
    if (right.size == 0) return left;
    size_t size = (size_t)left.size + right.size, extra = right.size * unit_of(left);
    if (left.kind == J_STRING) jtext_check_size(run, size);
    jrun_spend(run, right.size);
    if (!left.room || left.room->used != bytes_of(left) + left.size * unit_of(left) ||
        left.room->spare < extra)
        left = move_to_room(run, left, size);
    memcpy(left.room->used, bytes_of(right), extra);
    left.room->used += extra;
    left.room->spare -= extra;
    left.size = (uint32_t)size;
    return left;
}

jvalue jpart(jvalue whole, size_t start, size_t end) {
    whole.size = (uint32_t)(end - start);
    return start ? with_bytes(whole, bytes_of(whole) + start * unit_of(whole)) : whole;
}

void jpush(jrun *run, jvalue *list, jvalue item) {
    jrun_spend(run, COST_OPERATION);
    *list = jconcat(run, *list, (jvalue){.kind = J_LIST, .items = &item, .size = 1});
}

jvalue jpair(jrun *run, jvalue first, jvalue second) {
    jvalue *items = jrun_alloc(run, 2, sizeof *items);
    items[0] = first;
    items[1] = second;
    return (jvalue){.kind = J_TUPLE, .items = items, .size = 2};
}

jvalue jitem_at(jvalue sequence, size_t index) {
    if (sequence.kind == J_STRING) return jpart(sequence, index, index + 1);
    if (sequence.kind != J_RANGE) return sequence.items[index];
    jvalue item = jint(sequence.integer + (int64_t)index * sequence.step);
    item.typed = sequence.typed;
    return item;
}

bool jtruth(jvalue v) {
    if (jis_number(v)) return jreal(v) != 0;
    if (jis_indexed(v) || v.kind == J_VIEW) return v.size != 0;
    if (v.kind == J_DICT) return v.dict->count != 0;
    return v.kind != J_ABSENT && v.kind != J_UNDEFINED && v.kind != J_NONE;
}

#define ORDER_OF(a, b) ((a) < (b) ? J_LESS : (a) > (b) ? J_GREATER : (a) == (b) ? J_SAME : 0)

static jorder compare_numbers(jvalue a, jvalue b) {
    /* A long double holds every integer exactly. */
    long double x = a.kind == J_FLOAT ? a.real : (long double)a.integer;
    long double y = b.kind == J_FLOAT ? b.real : (long double)b.integer;
    return ORDER_OF(x, y);
}

static size_t common_prefix(jrun *run, jvalue a, jvalue b) {
    size_t same = 0, most = MIN(a.size, b.size);
    if (a.kind == J_STRING) {
        while (same < most && CODE(a.chars[same]) == CODE(b.chars[same])) same++;
        jrun_spend(run, same);
    } else {
        while (same < most && jequal(run, jitem_at(a, same), jitem_at(b, same))) same++;
    }
    return same;
}

static bool dicts_equal(jrun *run, const jdict *a, const jdict *b) {
    if (a == b) return true;
    if (a->count != b->count) return false;
    for (size_t i = 0; i < a->count; i++)
        if (!jequal(run, a->entries[i].value, jdict_get(run, b, a->entries[i].key))) return false;
    return true;
}

static bool equal_of_one_kind(jrun *run, jvalue a, jvalue b) {
    if (jis_indexed(a)) return a.size == b.size && common_prefix(run, a, b) == a.size;
    switch (a.kind) {
    case J_UNDEFINED:
    case J_NONE:
        return true;
    case J_DICT:
        return dicts_equal(run, a.dict, b.dict);
    case J_NAMESPACE:
        return a.dict == b.dict;
    default:
        JUNSUPPORTED(run, "comparing %s with another", jtype_name(a));
    }
}

bool jequal(jrun *run, jvalue a, jvalue b) {
    jrun_enter(run);
    bool equal = jis_number(a) && jis_number(b) ? compare_numbers(a, b) == J_SAME
                                                : a.kind == b.kind && equal_of_one_kind(run, a, b);
    jrun_leave(run);
    return equal;
}

jorder jcompare(jrun *run, jvalue a, jvalue b) {
    for (;;) {
        jrun_spend(run, COST_OPERATION);
        if (jis_number(a) && jis_number(b)) return compare_numbers(a, b);
        if (a.kind == J_VIEW && b.kind == J_VIEW) JUNSUPPORTED(run, "ordering views of dicts");
        if (a.kind != b.kind || !(jis_array(a) || a.kind == J_STRING))
            JFAIL(run, "cannot order %s and %s", jtype_name(a), jtype_name(b));
        size_t at = common_prefix(run, a, b);
        if (at == a.size || at == b.size) return ORDER_OF(a.size, b.size);
        if (a.kind == J_STRING) return ORDER_OF(CODE(a.chars[at]), CODE(b.chars[at]));
        a = a.items[at];
        b = b.items[at];
    }
}
