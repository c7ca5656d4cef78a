#include "text/jinja/dict.h"

enum { MOST_WITHOUT_INDEX = 8 };

jvalue jdict_new(jrun *run) {
    return (jvalue){.kind = J_DICT, .dict = JNEW(run, jdict)};
}

bool jis_hashable(jrun *run, jvalue v) {
    if (v.kind == J_VIEW) JUNSUPPORTED(run, "a view of a dict as a key");
    if (v.kind != J_TUPLE) return v.kind != J_LIST && v.kind != J_DICT;
    jrun_enter(run);
    jrun_spend(run, v.size * (size_t)COST_OPERATION);
    size_t good = 0;
    while (good < v.size && jis_hashable(run, v.items[good])) good++;
    jrun_leave(run);
    return good == v.size;
}

/* Keys that collide cost steps, so they cannot be used to stall a run. */
static uint32_t hash_of(jrun *run, jvalue key) {
    const uint64_t odd = 0x9E3779B97F4A7C15U;
    uint64_t hash = 0;
    if (jis_number(key)) {
        double real = jreal(key) + 0.0; /* turns -0.0 into 0.0 */
        memcpy(&hash, &real, sizeof hash);
    } else if (key.kind == J_STRING) {
        jrun_spend(run, key.size);
        for (size_t i = 0; i < key.size; i++) hash = (hash ^ CODE(key.chars[i])) * odd;
    }
    return (uint32_t)((hash ^ hash >> 32) * odd >> 32);
}

/* The slot that holds `key`, or else the empty one where it belongs. */
static uint32_t *slot_of(jrun *run, const jdict *dict, jvalue key) {
    for (uint32_t at = hash_of(run, key);; at++) {
        uint32_t *slot = &dict->index[at & (2 * dict->capacity - 1)];
        if (!*slot || jequal(run, dict->entries[*slot - 1].key, key)) return slot;
    }
}

static jentry *find(jrun *run, const jdict *dict, jvalue key) {
    if (!jis_hashable(run, key)) JFAIL(run, "%s cannot be a key", jtype_name(key));
    if (dict->index) {
        uint32_t number = *slot_of(run, dict, key);
        return number ? &dict->entries[number - 1] : NULL;
    }
    for (size_t i = 0; i < dict->count; i++) {
        jentry *entry = &dict->entries[i];
        if (key.kind == J_STRING && entry->key.size != key.size) continue;
        if (jequal(run, entry->key, key)) return entry;
    }
    return NULL;
}

jvalue jdict_get(jrun *run, const jdict *dict, jvalue key) {
    const jentry *entry = find(run, dict, key);
    return entry ? entry->value : JABSENT;
}

static void grow(jrun *run, jdict *dict) {
    dict->capacity = dict->capacity ? 2 * dict->capacity : 2;
    jentry *entries = jrun_alloc(run, dict->capacity, sizeof *entries);
    if (dict->entries) memcpy(entries, dict->entries, dict->count * sizeof *entries);
    dict->entries = entries;
    if (dict->capacity <= MOST_WITHOUT_INDEX) return;
    dict->index = jrun_alloc(run, dict->capacity, 2 * sizeof *dict->index);
    for (uint32_t i = 0; i < dict->count; i++) *slot_of(run, dict, entries[i].key) = i + 1;
}

void jdict_put(jrun *run, jdict *dict, jvalue key, jvalue value) {
    jentry *entry = find(run, dict, key);
    if (entry) {
        entry->value = value;
        return;
    }
    if (!dict->entries || dict->count == dict->capacity) grow(run, dict);
    dict->entries[dict->count++] = (jentry){key, value};
    if (dict->index) *slot_of(run, dict, key) = dict->count;
}

jvalue jdict_list(jrun *run, const jdict *dict, jview view) {
    jvalue *items = jrun_alloc(run, dict->count, sizeof *items);
    for (size_t i = 0; i < dict->count; i++) {
        jentry entry = dict->entries[i];
        items[i] = view == J_KEYS     ? entry.key
                   : view == J_VALUES ? entry.value
                                      : jpair(run, entry.key, entry.value);
    }
    return (jvalue){.kind = J_LIST, .items = items, .size = dict->count};
}

void jnamespace_check_name(jrun *run, jvalue name) {
    if (name.kind == J_STRING && name.size && CODE(name.chars[0]) == '_')
        JFAIL(run, "a name in a namespace cannot start with an underscore");
}
