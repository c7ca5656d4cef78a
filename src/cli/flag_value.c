#include "cli/flag_value.h"

#include <stdlib.h>
#include <strings.h>

#include "cli/parse.h"

typedef struct {
    const flag *row;
    slice name;
    keel_error *err;
} reading;

void list_choices(const flag_choice *choices, strbuf *out) {
    for (const flag_choice *each = choices; each->name; each++)
        strbuf_printf(out, "%s%s", each == choices ? "" : each[1].name ? ", " : " or ", each->name);
}

static keel_status refuse(const reading *at, slice text) {
    const flag *row = at->row;
    error_set(at->err, KEEL_ERROR_ARGUMENT, "", "%.*s cannot be '%.*s'", SLICE_SHOWN(at->name),
              SLICE_SHOWN(text));
    if (row->choices) {
        strbuf names = {0};
        list_choices(row->choices, &names);
        error_remedy(at->err, "give %s%s", flag_takes_integers(row) ? "a whole number, " : "",
                     strbuf_string(&names));
        strbuf_free(&names);
    } else if (row->kind == FLAG_SPLIT) {
        error_remedy(at->err, "give a number of 0 or more for each of up to %d %s, as in 3%c1",
                     MAX_GPUS, strstr(row->spellings, "rank") ? "ranks" : "GPUs", row->value[1]);
    } else if (row->kind == FLAG_REAL) {
        error_remedy(at->err, "give a number from %.10g to %.10g%s%s", row->min, row->max,
                     row->initial ? ", such as " : "", row->initial ? row->initial : "");
    } else {
        error_remedy(at->err, "give %s from %.0f to %.0f",
                     row->kind == FLAG_PAIR ? "two whole numbers, as in 512,128, each"
                                            : "a whole number",
                     row->min, row->max);
    }
    return KEEL_ERROR_ARGUMENT;
}

/* Moves `cursor` past a whole number within the flag's range. */
static bool scan_integer(const flag *row, const char **cursor, int64_t *value) {
    char *end;
    *value = strtoll(*cursor, &end, 10);
    bool sound = end != *cursor && (double)*value >= row->min && (double)*value <= row->max;
    *cursor = end;
    return sound;
}

static bool find_choice(const flag *row, slice text, int64_t *value) {
    for (const flag_choice *each = row->choices; each && each->name; each++) {
        if (strlen(each->name) == text.size && strncasecmp(each->name, text.data, text.size) == 0) {
            *value = each->value;
            return true;
        }
    }
    return false;
}

static keel_status read_integer(const reading *at, slice text, int64_t *value) {
    if (find_choice(at->row, text, value)) return KEEL_OK;
    const char *cursor = text.data;
    bool sound = scan_integer(at->row, &cursor, value) && cursor == text.data + text.size;
    return sound ? KEEL_OK : refuse(at, text);
}

static keel_status read_real(const reading *at, const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    bool sound = end != text && !*end && *value >= at->row->min && *value <= at->row->max;
    return sound ? KEEL_OK : refuse(at, slice_of(text));
}

static keel_status read_choice(const reading *at, slice text, int64_t *value) {
    return find_choice(at->row, text, value) ? KEEL_OK : refuse(at, text);
}

/* Slashes always part the numbers. Commas do where the help shows them: in llama-bench they part
 * whole splits. */
static keel_status read_split(const reading *at, const char *text, double *parts) {
    memset(parts, 0, MAX_GPUS * sizeof *parts);
    const char *cursor = text;
    for (size_t i = 0; i < MAX_GPUS; i++) {
        char *end;
        parts[i] = strtod(cursor, &end);
        if (end == cursor || !(parts[i] >= at->row->min && parts[i] <= at->row->max)) break;
        if (!*end) return KEEL_OK;
        if (*end != '/' && *end != at->row->value[1]) break;
        cursor = end + 1;
    }
    return refuse(at, slice_of(text));
}

static keel_status add_item(const reading *at, number_list *list, int64_t value) {
    if (list->count == MAX_LIST_ITEMS)
        return FAIL_USAGE(at->err, "give fewer", "%.*s has more than %d values",
                          SLICE_SHOWN(at->name), MAX_LIST_ITEMS);
    list->items[list->count++] = value;
    return KEEL_OK;
}

/* N, FIRST-LAST, FIRST-LAST+STEP or FIRST-LAST*FACTOR, as in llama-bench. */
static keel_status add_range(const reading *at, slice text, number_list *list) {
    const char *cursor = text.data;
    int64_t first, step = 1;
    if (find_choice(at->row, text, &first)) return add_item(at, list, first);
    bool sound = scan_integer(at->row, &cursor, &first), multiply = false;
    int64_t last = first;
    if (sound && *cursor == '-') {
        cursor++;
        sound = scan_integer(at->row, &cursor, &last);
        multiply = *cursor == '*';
        if (sound && (multiply || *cursor == '+')) {
            cursor++;
            sound = scan_integer(at->row, &cursor, &step);
        }
    }
    sound = sound && cursor == text.data + text.size && first <= last;
    if (!sound || (multiply ? first * step : first + step) <= first) return refuse(at, text);
    for (int64_t value = first; value <= last; value = multiply ? value * step : value + step)
        TRY(add_item(at, list, value));
    return KEEL_OK;
}

static keel_status add_list(const reading *at, const char *text, number_list *list) {
    size_t before = list->count;
    for (slice rest = slice_of(text), item; take_part(&rest, ',', &item);) {
        int64_t value = 0;
        if (at->row->kind == FLAG_INTEGERS) {
            TRY(add_range(at, item, list));
        } else {
            TRY((at->row->choices ? read_choice : read_integer)(at, item, &value));
            TRY(add_item(at, list, value));
        }
    }
    if (at->row->kind == FLAG_PAIR && list->count != before + 2) return refuse(at, slice_of(text));
    return KEEL_OK;
}

/* In llama-bench, commas part whole placements, and semicolons the rules of one. */
static keel_status add_override(const reading *at, const char *text, override_list *list) {
    if (strchr(at->row->value, ';') && (strchr(text, ',') || list->count))
        return FAIL_USAGE(at->err, "give one, with semicolons between its rules",
                          "%.*s is given several placements", SLICE_SHOWN(at->name));
    if (list->count == MAX_OVERRIDES)
        return FAIL_USAGE(at->err, "join the rules with commas", "%.*s is given more than %d times",
                          SLICE_SHOWN(at->name), MAX_OVERRIDES);
    list->items[list->count++] = text;
    return KEEL_OK;
}

static keel_status add_text(const reading *at, const char *text, text_list *list) {
    if (list->count == MAX_LIST_ITEMS)
        return FAIL_USAGE(at->err, "give fewer", "%.*s is given more than %d times",
                          SLICE_SHOWN(at->name), MAX_LIST_ITEMS);
    list->items[list->count++] = text;
    return KEEL_OK;
}

keel_status flag_store(const flag *row, slice name, const char *text, cli_options *options,
                       keel_error *err) {
    const reading at = {row, name, err};
    void *field = (char *)options + row->offset;
    if (!text || !row->value) {
        *(bool *)field = row->kind == FLAG_ON;
        return KEEL_OK;
    }
    switch (row->kind) {
    case FLAG_ON:
    case FLAG_OFF:
        if (strlen(text) != 1)
            return FAIL_USAGE(err, "give 0 or 1", "%.*s cannot be '%s'", SLICE_SHOWN(name), text);
        *(bool *)field = (row->kind == FLAG_ON) == (*text == '1');
        return KEEL_OK;
    case FLAG_OVERRIDES:
        return add_override(&at, text, field);
    case FLAG_TEXTS:
        return add_text(&at, text, field);
    case FLAG_TEXT:
        /* Of two models or two prompts, one would be dropped without a word. */
        if (*(const char **)field)
            return FAIL_USAGE(err, "give it once", "%.*s is given twice", SLICE_SHOWN(name));
        *(const char **)field = text;
        return KEEL_OK;
    case FLAG_INTEGER:
        return read_integer(&at, slice_of(text), field);
    case FLAG_REAL:
        return read_real(&at, text, field);
    case FLAG_SPLIT:
        return read_split(&at, text, field);
    case FLAG_CHOICE:
        return read_choice(&at, slice_of(text), field);
    default:
        return add_list(&at, text, field);
    }
}
