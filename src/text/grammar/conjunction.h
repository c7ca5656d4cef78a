/* Reads JSON Schema. A conjunction is the schemas that one value must all satisfy: allOf, $ref and
 * the chosen branch of an anyOf each add to it. */
#pragma once

#include "text/grammar/network.h"
#include "text/grammar/number_range.h"

enum {
    IS_NULL = 1 << 0,
    IS_BOOLEAN = 1 << 1,
    IS_INTEGER = 1 << 2,
    IS_FRACTION = 1 << 3,
    IS_STRING = 1 << 4,
    IS_ARRAY = 1 << 5,
    IS_OBJECT = 1 << 6,
    IS_NUMBER = IS_INTEGER | IS_FRACTION,
    IS_ANYTHING = (1 << 7) - 1,
};

typedef struct {
    const json_t *document;
    size_t work;
    keel_error *err;
    /* A lenient reader, for a tool that is not strict, has an object for what it has warned of. */
    json_t *warned;
    size_t tool;
    /* The cause of the last failure, if that was one keyword. */
    const json_t *blamed;
    const char *blamed_keyword;
} schema_reader;

enum { MAX_SCHEMA_WORK = 1 << 22 };

/* Counts steps against that limit. A $ref can bring a part back any number of times, so all work
 * that grows with a part's size must be counted. */
keel_status schema_spend(schema_reader *r, size_t work);

/* The steps to hash, compare or copy that many bytes. */
static inline size_t text_steps(size_t size) {
    return size / 8;
}

/* Puts the keyword and its place in the document before the cause, and returns `status`. */
keel_status schema_blame(schema_reader *r, const json_t *schema, const char *keyword,
                         keel_status status);

/* A failure that says: the keyword cannot be enforced `when`. */
keel_status schema_refuse(schema_reader *r, const json_t *schema, const char *keyword,
                          const char *when);

/* For something that cannot be enforced. A lenient reader warns of it, once, and gives true.
 * `subject` goes to the log, so it holds none of the request's own text. */
bool schema_pass_over(schema_reader *r, const char *subject);

/* After a lenient reader's failure, takes the blamed keyword out of the document, which must be the
 * caller's own. False if no keyword is to blame. */
bool schema_drop_blamed(schema_reader *r);

enum { MAX_TERMS = 48, NO_TERM = -1 };

typedef struct {
    const json_t *schema; /* an object, whose keywords have been checked */
    int8_t parent;        /* the term that brought it in */
    bool any_of_chosen, one_of_chosen;
    bool constrains; /* by more than its type, allOf and $ref */
} term;

typedef struct {
    term terms[MAX_TERMS];
    int count;
    unsigned types;  /* that it allows; 0 if nothing satisfies it */
    unsigned hinted; /* the types that its keywords speak of */
} conjunction;

#define ANY_VALUE ((conjunction){.types = IS_ANYTHING})

/* A NULL schema adds nothing. */
keel_status conjunction_add(schema_reader *r, conjunction *c, const json_t *schema, int parent);

static inline json_t *term_get(const conjunction *c, int index, const char *keyword) {
    return json_object_get(c->terms[index].schema, keyword);
}

/* The first term from `start` on that has the keyword, or NO_TERM. */
int conjunction_find(const conjunction *c, const char *keyword, int start);

/* An anyOf or a oneOf whose branch is still to be chosen. */
typedef struct {
    const json_t *branches; /* NULL if there is none */
    int term;
    bool exclusive;
} choice_point;

choice_point conjunction_next_choice(const conjunction *c);
keel_status conjunction_choose(schema_reader *r, const conjunction *c, choice_point choice,
                               size_t branch, conjunction *chosen);

/* What a property must satisfy; for a NULL name, one that no term lists. */
keel_status conjunction_of_property(schema_reader *r, const conjunction *c, const char *name,
                                    conjunction *property);

/* Adds the names of the required properties to `names` as keys, with the value true. Those of the
 * first `tagged` terms include a discriminator's tag: it often has a default, but without it a
 * value may fit two branches. */
keel_status conjunction_required(schema_reader *r, const conjunction *c, int tagged, json_t *names);

/* How many items have schemas of their own, and what an item must satisfy. */
size_t conjunction_prefix_size(const conjunction *c);
keel_status conjunction_of_item(schema_reader *r, const conjunction *c, size_t index,
                                conjunction *item);

typedef struct {
    uint32_t least, most;
} count_range;

count_range conjunction_counts(const conjunction *c, const char *least, const char *most);
void conjunction_bounds(const conjunction *c, number_bound *low, number_bound *high);

unsigned type_of_value(const json_t *value);

/* The first keyword of the schema that limits values of those types, or NULL. */
const char *keyword_for_types(const json_t *schema, unsigned types);
