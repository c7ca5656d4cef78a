#include "text/jinja/iterate.h"

#include "text/jinja/dict.h"
#include "text/jinja/text.h"

bool jis_iterable(jvalue v) {
    return jis_indexed(v) || v.kind == J_VIEW || v.kind == J_DICT || v.kind == J_GENERATOR ||
           v.kind == J_UNDEFINED || v.kind == J_LOOP;
}

static jvalue next_in_collection(jrun *run, jiterator *iterator) {
    jvalue source = iterator->source;
    size_t at = iterator->position++;
    if (at >= jlength(run, source)) return JABSENT;
    if (source.kind == J_DICT) return source.dict->entries[at].key;
    source.markup = false;
    return jitem_at(source, at);
}

jiterator *jiterate(jrun *run, jvalue v) {
    if (v.kind == J_GENERATOR) return v.generator;
    if (v.kind == J_LOOP) JUNSUPPORTED(run, "looping over 'loop'");
    if (!jis_iterable(v)) jwrong_type(run, v, "something to loop over");
    jiterator *iterator = JNEW(run, jiterator);
    *iterator = (jiterator){.advance = next_in_collection, .source = v};
    return iterator;
}

jvalue jnext(jrun *run, jiterator *iterator) {
    if (iterator->finished) return JABSENT;
    if (iterator->running) JFAIL(run, "a generator uses itself");
    jrun_enter(run);
    iterator->running = true;
    jvalue item = iterator->advance(run, iterator);
    iterator->running = false;
    iterator->finished = item.kind == J_ABSENT;
    jrun_leave(run);
    return item;
}

jvalue jlist(jrun *run, jvalue iterable) {
    if (jis_array(iterable) || iterable.kind == J_VIEW) {
        iterable.kind = J_LIST;
        return iterable;
    }
    jvalue list = JEMPTY_LIST;
    jiterator *items = jiterate(run, iterable);
    for (jvalue item; (item = jnext(run, items)).kind != J_ABSENT;) jpush(run, &list, item);
    return list;
}

static void read_ahead(jrun *run, jloop *loop, size_t count) {
    for (jvalue item; loop->ahead.size < count && (item = jnext(run, loop->rest)).kind != J_ABSENT;)
        jpush(run, &loop->ahead, item);
}

static size_t turns_left(jrun *run, jloop *loop) {
    read_ahead(run, loop, SIZE_MAX);
    return loop->ahead.size;
}

size_t jlength(jrun *run, jvalue v) {
    if (jis_indexed(v) || v.kind == J_VIEW) return v.size;
    if (v.kind == J_DICT) return v.dict->count;
    if (v.kind == J_LOOP) return v.loop->turns + turns_left(run, v.loop);
    if (v.kind != J_UNDEFINED) jwrong_type(run, v, "something with a length");
    return 0;
}

jvalue jsort(jrun *run, jvalue items, jvalue keys, bool descending) {
    size_t count = items.size;
    uint32_t *order = jrun_alloc(run, count, 2 * sizeof *order), *merged = order + count;
    for (uint32_t i = 0; i < count; i++) order[i] = i;
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = MIN(start + width, count), end = MIN(middle + width, count);
            for (size_t to = start, left = start, right = middle; to < end; to++) {
                bool take_right =
                    left == middle || (right < end && jcompare(run, keys.items[order[right]],
                                                               keys.items[order[left]]) ==
                                                          (descending ? J_GREATER : J_LESS));
                merged[to] = order[take_right ? right++ : left++];
            }
        }
        memcpy(order, merged, count * sizeof *order);
    }
    jvalue *sorted = jrun_alloc(run, count, sizeof *sorted);
    for (size_t i = 0; i < count; i++) sorted[i] = items.items[order[i]];
    return (jvalue){.kind = J_LIST, .items = sorted, .size = items.size};
}

jloop *jloop_new(jrun *run, jvalue iterable) {
    jloop *loop = JNEW(run, jloop);
    bool in_hand = jis_array(iterable);
    loop->ahead = in_hand ? jlist(run, iterable) : JEMPTY_LIST;
    loop->rest = jiterate(run, in_hand ? JEMPTY_LIST : iterable);
    loop->current = JUNDEFINED;
    return loop;
}

bool jloop_advance(jrun *run, jloop *loop) {
    jvalue item = loop->ahead.size ? loop->ahead.items[0] : jnext(run, loop->rest);
    if (item.kind == J_ABSENT) return false;
    if (loop->ahead.size) loop->ahead = jpart(loop->ahead, 1, loop->ahead.size);
    if (++run->passes > JINJA_MAX_PASSES)
        jrun_over_limit(run, JINJA_MAX_PASSES, "passes through loops");
    loop->previous = loop->current;
    loop->current = item;
    loop->turns++;
    return true;
}

jvalue jloop_attribute(jrun *run, jloop *loop, jvalue name) {
    int64_t turns = (int64_t)loop->turns;
    if (jtext_is(name, "index0")) return jint(turns - 1);
    if (jtext_is(name, "index")) return jint(turns);
    if (jtext_is(name, "first")) return jbool(turns == 1);
    if (jtext_is(name, "last") || jtext_is(name, "nextitem")) {
        read_ahead(run, loop, 1);
        if (jtext_is(name, "last")) return jbool(loop->ahead.size == 0);
        return loop->ahead.size ? loop->ahead.items[0] : JABSENT;
    }
    if (jtext_is(name, "previtem")) return loop->previous;
    if (jtext_is(name, "length")) return jint(turns + (int64_t)turns_left(run, loop));
    if (jtext_is(name, "revindex0")) return jint((int64_t)turns_left(run, loop));
    if (jtext_is(name, "revindex")) return jint((int64_t)turns_left(run, loop) + 1);
    if (jtext_is(name, "depth0")) return jint(0);
    return jtext_is(name, "depth") ? jint(1) : JABSENT;
}
