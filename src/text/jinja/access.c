/* Attributes, items and slices. */
#include "text/jinja/builtins.h"
#include "text/jinja/iterate.h"
#include "text/jinja/operators.h"
#include "text/jinja/text.h"

static jvalue own_attribute(jrun *run, jvalue owner, jvalue name) {
    if (owner.kind == J_NAMESPACE) return jdict_get(run, owner.dict, name);
    jvalue found = owner.kind == J_LOOP ? jloop_attribute(run, owner.loop, name) : JABSENT;
    return found.kind != J_ABSENT ? found : jmethod_of(run, owner, name);
}

static jvalue own_item(jrun *run, jvalue owner, jvalue key) {
    if (owner.kind == J_DICT && jis_hashable(run, key)) return jdict_get(run, owner.dict, key);
    if (!jis_indexed(owner) || !jis_integer(key)) return JABSENT;
    int64_t index = key.integer < 0 ? key.integer + owner.size : key.integer;
    return index >= 0 && index < owner.size ? jitem_at(owner, index) : JABSENT;
}

static void need_defined(jrun *run, jvalue owner) {
    if (owner.kind == J_UNDEFINED) jwrong_type(run, owner, "a value to look into");
}

jvalue jget_attribute(jrun *run, jvalue owner, jvalue name) {
    need_defined(run, owner);
    jvalue found = own_attribute(run, owner, name);
    if (found.kind == J_ABSENT) found = own_item(run, owner, name);
    return found.kind == J_ABSENT ? jundefined(name) : found;
}

jvalue jget_item(jrun *run, jvalue owner, jvalue key) {
    need_defined(run, owner);
    jvalue found = own_item(run, owner, key);
    if (found.kind == J_ABSENT && key.kind == J_STRING) found = own_attribute(run, owner, key);
    return found.kind == J_ABSENT ? jundefined(key) : found;
}

static int64_t slice_bound(jrun *run, jvalue bound, int64_t size, bool backward, int64_t fallback) {
    if (!jis_given(bound)) return fallback;
    int64_t index = jneed_integer(run, bound);
    if (index < 0) index += size;
    return MIN(MAX(index, -(int64_t)backward), size - backward);
}

jvalue jget_slice(jrun *run, jvalue whole, jvalue start, jvalue stop, jvalue step) {
    if (!jis_indexed(whole)) jwrong_type(run, whole, "a string or a list to slice");
    int64_t size = whole.size, stride = jis_given(step) ? jneed_integer(run, step) : 1;
    if (stride == 0) JFAIL(run, "a slice's step is zero");
    stride = MIN(MAX(stride, -size - 1), size + 1);
    bool backward = stride < 0;
    int64_t first = slice_bound(run, start, size, backward, backward ? size - 1 : 0);
    int64_t end = slice_bound(run, stop, size, backward, backward ? -1 : size);
    int64_t count = MAX((end - first + stride + (backward ? 1 : -1)) / stride, 0);
    if (whole.kind == J_RANGE) {
        if (count) whole.integer = jitem_at(whole, first).integer;
        whole.step = count > 1 ? whole.step * stride : 1;
        whole.size = (uint32_t)count;
        return whole;
    }
    if (stride == 1) return jpart(whole, first, first + count);
    jvalue result = jpart(whole, 0, 0);
    jrun_spend(run, count * COST_OPERATION);
    for (int64_t at = first; count--; at += stride)
        result = jconcat(run, result, jpart(whole, at, at + 1));
    return result;
}
