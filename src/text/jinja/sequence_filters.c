/* Filters that go through a list, a dict or a generator. */
#include "text/jinja/builtins.h"
#include "text/jinja/iterate.h"
#include "text/jinja/letters.h"
#include "text/jinja/number.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text.h"

enum { KEEP = 1, BY_ATTRIBUTE = 2 };

/* Takes the text before the next `separator` off the front of `*rest`. False if there is no more.
 */
static bool take_field(jrun *run, jvalue *rest, jchar separator, jvalue *field) {
    if (rest->kind == J_ABSENT) return false;
    size_t end = 0;
    while (end < rest->size && jtext_at(*rest, end) != separator) end++;
    jrun_spend(run, end + COST_OPERATION);
    *field = jpart(*rest, 0, end);
    *rest = end < rest->size ? jpart(*rest, end + 1, rest->size) : JABSENT;
    return true;
}

/* Follows a path such as "function.name" or "items.0". No path gives the item itself. */
static jvalue follow(jrun *run, jvalue item, jvalue path, jvalue fallback) {
    if (!jis_given(path)) return item;
    bool dotted = path.kind == J_STRING;
    for (jvalue key = path; !dotted || take_field(run, &path, '.', &key);) {
        if (dotted && jtext_in_class(run, key, J_IS_DIGIT)) key = jnumber_parse_int(run, key, 10);
        item = jget_item(run, item, key);
        if (item.kind == J_UNDEFINED && jis_given(fallback)) item = fallback;
        if (!dotted) break;
    }
    return item;
}

static jvalue key_of(jrun *run, jvalue item, jvalue path, jvalue case_sensitive) {
    jvalue key = follow(run, item, path, JABSENT);
    return key.kind == J_STRING && !jtruth(case_sensitive) ? jtext_recase(run, key, J_LOWER) : key;
}

/* A filter that does nothing, and so cannot fail, until its first item is asked for. */
typedef struct {
    jiterator base;
    jcall call;
    jarguments arguments;
    jiterator *input;
    jdict seen;
} lazy_filter;

static jvalue start_lazily(const jcall *call, jadvance *advance) {
    lazy_filter *filter = JNEW(call->run, lazy_filter);
    *filter = (lazy_filter){.base = {.advance = advance}, .call = *call, .arguments = *call->all};
    filter->call.all = &filter->arguments;
    return jgenerator(&filter->base);
}

static jvalue next_input(jrun *run, lazy_filter *filter) {
    if (!filter->input) filter->input = jiterate(run, filter->call.self);
    return jnext(run, filter->input);
}

/* Calls the filter or test that argument `at` names, with the arguments that follow it. */
static jvalue call_named(jrun *run, bool is_test, jarguments arguments, size_t at, jvalue item) {
    jvalue name = jneed_string(run, arguments.list.items[at]);
    const jbuiltin *found = is_test ? jbuiltin_find(run, jtests, name) : jfilter_find(run, name);
    if (!found) jbuiltin_unknown(run, is_test ? "test" : "filter", name);
    arguments.list = jpart(arguments.list, at + 1, arguments.list.size);
    return jbuiltin_call(run, found, item, &arguments);
}

static jvalue next_selected(jrun *run, jiterator *iterator) {
    lazy_filter *filter = (lazy_filter *)iterator;
    if (!jtruth(filter->call.self)) return JABSENT;
    jvalue list = filter->arguments.list, item;
    size_t test_at = (filter->call.variant & BY_ATTRIBUTE) != 0;
    if (list.size < test_at) JFAIL(run, "the attribute to select by is missing");
    while ((item = next_input(run, filter)).kind != J_ABSENT) {
        jvalue verdict = test_at ? follow(run, item, list.items[0], JABSENT) : item;
        if (list.size > test_at)
            verdict = call_named(run, true, filter->arguments, test_at, verdict);
        if (jtruth(verdict) == (filter->call.variant & KEEP)) break;
    }
    return item;
}

static jvalue select_items(const jcall *call) {
    return start_lazily(call, next_selected);
}

static jvalue next_mapped(jrun *run, jiterator *iterator) {
    lazy_filter *filter = (lazy_filter *)iterator;
    if (!jtruth(filter->call.self)) return JABSENT;
    const jarguments *given = &filter->arguments;
    jvalue path = JABSENT, fallback = JABSENT;
    for (size_t i = 0; !given->list.size && i < given->named.count; i++) {
        jentry entry = given->named.entries[i];
        if (jtext_word_number(entry.key, "attribute default") < 0)
            JFAIL(run, "'map' cannot take the argument '%s'", jtext_utf8(run, entry.key));
        *(jtext_is(entry.key, "default") ? &fallback : &path) = entry.value;
    }
    if (!given->list.size && path.kind == J_ABSENT)
        JFAIL(run, "'map' needs a filter or an attribute");
    jvalue item = next_input(run, filter);
    if (item.kind == J_ABSENT) return item;
    return given->list.size ? call_named(run, false, *given, 0, item)
                            : follow(run, item, path, fallback);
}

static jvalue map(const jcall *call) {
    return start_lazily(call, next_mapped);
}

static jvalue next_unique(jrun *run, jiterator *iterator) {
    lazy_filter *filter = (lazy_filter *)iterator;
    jvalue item;
    for (size_t known = filter->seen.count; filter->seen.count == known;) {
        if ((item = next_input(run, filter)).kind == J_ABSENT) return item;
        jdict_put(run, &filter->seen, key_of(run, item, filter->call.arg[1], filter->call.arg[0]),
                  item);
    }
    return filter->seen.entries[filter->seen.count - 1].value;
}

static jvalue unique(const jcall *call) {
    return start_lazily(call, next_unique);
}

static jvalue next_pair(jrun *run, jiterator *iterator) {
    jvalue source = ((lazy_filter *)iterator)->call.self;
    if (source.kind == J_UNDEFINED) return JABSENT;
    if (source.kind != J_DICT) jwrong_type(run, source, "a dict");
    if (iterator->position == source.dict->count) return JABSENT;
    jentry entry = source.dict->entries[iterator->position++];
    return jpair(run, entry.key, entry.value);
}

static jvalue pairs(const jcall *call) {
    return start_lazily(call, next_pair);
}

static jvalue length(const jcall *call) {
    return jint((int64_t)jlength(call->run, call->self));
}

static jvalue to_list(const jcall *call) {
    return jlist(call->run, call->self);
}

static jvalue first(const jcall *call) {
    jvalue item = jnext(call->run, jiterate(call->run, call->self));
    return item.kind == J_ABSENT ? JUNDEFINED : item;
}

static jvalue last(const jcall *call) {
    if (call->self.kind == J_GENERATOR) jwrong_type(call->run, call->self, "a list");
    return jget_item(call->run, jis_indexed(call->self) ? call->self : to_list(call), jint(-1));
}

static jvalue reverse(const jcall *call) {
    jvalue forward = call->self.kind == J_STRING ? call->self : to_list(call);
    jvalue backward = jget_slice(call->run, forward, JABSENT, JABSENT, jint(-1));
    if (call->self.kind == J_STRING || call->self.kind == J_GENERATOR) return backward;
    return jgenerator(jiterate(call->run, backward));
}

static jvalue join(const jcall *call) {
    jrun *run = call->run;
    jvalue separator = jstr(run, jarg_or(call, 0, JEMPTY_STRING)), items = to_list(call);
    size_t mark = jtext_begin(run);
    for (size_t i = 0; i < items.size; i++) {
        jrun_spend(run, COST_OPERATION);
        if (i) jtext_put(run, separator);
        jput_str(run, follow(run, items.items[i], call->arg[1], JABSENT));
    }
    return jtext_end(run, mark);
}

static jvalue sum(const jcall *call) {
    jrun *run = call->run;
    jvalue total = jarg_or(call, 1, jint(0)), items = to_list(call);
    if (total.kind == J_STRING) JFAIL(run, "'sum' cannot add strings");
    jrun_spend(run, items.size * (size_t)COST_OPERATION);
    for (size_t i = 0; i < items.size; i++)
        total = joperate(run, J_ADD, total, follow(run, items.items[i], call->arg[0], JABSENT));
    return total;
}

static jvalue extreme(const jcall *call) {
    jrun *run = call->run;
    jvalue items = to_list(call), best = JUNDEFINED, best_key = JABSENT;
    for (size_t i = 0; i < items.size; i++) {
        jvalue key = key_of(run, items.items[i], call->arg[1], call->arg[0]);
        if (i && (int)jcompare(run, key, best_key) != call->variant) continue;
        best = items.items[i];
        best_key = key;
    }
    return best;
}

static bool descending(const jcall *call, int index) {
    return jneed_integer(call->run, jarg_or(call, index, jbool(false))) != 0;
}

static jvalue sort(const jcall *call) {
    jrun *run = call->run;
    jvalue items = to_list(call), keys = JEMPTY_LIST;
    for (size_t i = 0; i < items.size; i++) {
        jvalue key = JEMPTY_LIST, paths = call->arg[2], path;
        if (paths.kind != J_STRING)
            jpush(run, &key, key_of(run, items.items[i], paths, call->arg[1]));
        while (paths.kind == J_STRING && take_field(run, &paths, ',', &path))
            jpush(run, &key, key_of(run, items.items[i], path, call->arg[1]));
        jpush(run, &keys, key);
    }
    return jsort(run, items, keys, descending(call, 0));
}

static jvalue sort_dict(const jcall *call) {
    jrun *run = call->run;
    if (call->self.kind != J_DICT) jwrong_type(run, call->self, "a dict");
    int by = call->arg[1].kind == J_ABSENT
                 ? 0
                 : jtext_word_number(jneed_string(run, call->arg[1]), "key value");
    if (by < 0) JFAIL(run, "'dictsort' sorts by 'key' or by 'value'");
    jvalue items = jdict_list(run, call->self.dict, J_ITEMS), keys = JEMPTY_LIST;
    for (size_t i = 0; i < items.size; i++)
        jpush(run, &keys, key_of(run, items.items[i], jint(by), call->arg[0]));
    return jsort(run, items, keys, descending(call, 2));
}

const jbuiltin jsequence_filters[] = {
    {"count", length, "", 0, 0},
    {"dictsort", sort_dict, "case_sensitive by reverse", 0, 0},
    {"first", first, "", 0, 0},
    {"items", pairs, "", 0, 0},
    {"join", join, "d attribute", 0, 0},
    {"last", last, "", 0, 0},
    {"length", length, "", 0, 0},
    {"list", to_list, "", 0, 0},
    {"map", map, "*", 0, 0},
    {"max", extreme, "case_sensitive attribute", 0, J_GREATER},
    {"min", extreme, "case_sensitive attribute", 0, J_LESS},
    {"reject", select_items, "*", 0, 0},
    {"rejectattr", select_items, "*", 0, BY_ATTRIBUTE},
    {"reverse", reverse, "", 0, 0},
    {"select", select_items, "*", 0, KEEP},
    {"selectattr", select_items, "*", 0, KEEP | BY_ATTRIBUTE},
    {"sort", sort, "reverse case_sensitive attribute", 0, 0},
    {"sum", sum, "attribute start", 0, 0},
    {"unique", unique, "case_sensitive attribute", 0, 0},
    {0},
};
