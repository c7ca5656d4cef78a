/* A hash table that keeps the order in which keys were added. */
#pragma once

#include "text/jinja/value.h"

typedef struct {
    jvalue key, value;
} jentry;

/* Start from {0}. */
typedef struct jdict {
    jentry *entries;
    uint32_t *index; /* twice `capacity` slots, each an entry's number plus 1; NULL while small */
    uint32_t count, capacity;
} jdict;

jvalue jdict_new(jrun *run);

/* Whether Python allows `v` as a key. */
bool jis_hashable(jrun *run, jvalue v);

/* JABSENT if there is no such key. */
jvalue jdict_get(jrun *run, const jdict *dict, jvalue key);
void jdict_put(jrun *run, jdict *dict, jvalue key, jvalue value);

typedef enum { J_KEYS, J_VALUES, J_ITEMS } jview;

jvalue jdict_list(jrun *run, const jdict *dict, jview view);

/* Fails on a name that transformers does not allow in a namespace. */
void jnamespace_check_name(jrun *run, jvalue name);
