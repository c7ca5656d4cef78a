/* Going through values. Generators are lazy and can be used once, as in Python. */
#pragma once

#include "text/jinja/value.h"

typedef struct jiterator jiterator;

/* JABSENT at the end. */
typedef jvalue jadvance(jrun *run, jiterator *iterator);

/* One that needs more state is the first member of a larger struct. */
struct jiterator {
    jadvance *advance;
    jvalue source;
    size_t position;
    bool running, finished;
};

bool jis_iterable(jvalue v);
jiterator *jiterate(jrun *run, jvalue v);
jvalue jnext(jrun *run, jiterator *iterator);

static inline jvalue jgenerator(jiterator *iterator) {
    return (jvalue){.kind = J_GENERATOR, .generator = iterator};
}

jvalue jlist(jrun *run, jvalue iterable);
size_t jlength(jrun *run, jvalue v);

/* The list `items` in the order of the list `keys`. Stable, in either direction. */
jvalue jsort(jrun *run, jvalue items, jvalue keys, bool descending);

/* The `loop` variable. It reads ahead only when asked about what is to come. */
typedef struct jloop {
    jiterator *rest;
    jvalue ahead; /* a list of items taken from `rest` that have not had their turn */
    jvalue previous, current;
    jvalue last_changed;
    size_t turns;
} jloop;

jloop *jloop_new(jrun *run, jvalue iterable);
bool jloop_advance(jrun *run, jloop *loop);

/* JABSENT if it has none of that name. */
jvalue jloop_attribute(jrun *run, jloop *loop, jvalue name);
