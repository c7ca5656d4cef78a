/* Python's values. All are immutable but namespaces, generators and loops. */
#pragma once

#include "text/jinja/run.h"

typedef enum {
    J_ABSENT, /* an argument or an entry that is not there; templates never see it */
    J_UNDEFINED,
    J_NONE,
    J_BOOL,
    J_INT,
    J_FLOAT,
    J_STRING,
    J_LIST,
    J_TUPLE,
    J_VIEW, /* what a dict's keys(), values() and items() give */
    J_RANGE,
    J_DICT,
    J_NAMESPACE,
    J_GENERATOR,
    J_LOOP,
    J_MACRO,
    J_FUNCTION,
} jkind;

typedef struct jvalue {
    uint8_t kind;
    bool typed;     /* a number, bool or None that came from the caller's data */
    bool markup;    /* a string that has been through `safe` or `escape` */
    bool forbidden; /* undefined because the sandbox hides it */
    uint32_t size;  /* of chars, items or a range */
    union {
        int64_t integer; /* also a bool, and a range's start */
        double real;
        const jchar *chars; /* also the name of what is undefined */
        const struct jvalue *items;
        struct jdict *dict;
        struct jiterator *generator;
        struct jloop *loop;
        const struct jnode *macro;
        const struct jbuiltin *function;
    };
    union {
        struct jroom *room; /* spare space after chars or items, or NULL */
        int64_t step;
        const struct jvalue *self; /* of a method */
        const struct jframe *closure;
    };
} jvalue;

#define JABSENT ((jvalue){.kind = J_ABSENT})
#define JUNDEFINED ((jvalue){.kind = J_UNDEFINED})
#define JNONE ((jvalue){.kind = J_NONE})
#define JEMPTY_STRING ((jvalue){.kind = J_STRING})
#define JEMPTY_LIST ((jvalue){.kind = J_LIST})

static inline jvalue jbool(bool truth) {
    return (jvalue){.kind = J_BOOL, .integer = truth};
}

static inline jvalue jint(int64_t integer) {
    return (jvalue){.kind = J_INT, .integer = integer};
}

static inline jvalue jfloat(double real) {
    return (jvalue){.kind = J_FLOAT, .real = real};
}

static inline bool jis_integer(jvalue v) {
    return v.kind == J_INT || v.kind == J_BOOL;
}

static inline bool jis_number(jvalue v) {
    return jis_integer(v) || v.kind == J_FLOAT;
}

static inline bool jis_array(jvalue v) {
    return v.kind == J_LIST || v.kind == J_TUPLE;
}

static inline bool jis_indexed(jvalue v) {
    return jis_array(v) || v.kind == J_STRING || v.kind == J_RANGE;
}

/* For an argument whose default is None. */
static inline bool jis_given(jvalue v) {
    return v.kind != J_ABSENT && v.kind != J_NONE;
}

static inline double jreal(jvalue number) {
    return number.kind == J_FLOAT ? number.real : (double)number.integer;
}

/* `name` is a string, or else is left out of messages. */
jvalue jundefined(jvalue name);

const char *jtype_name(jvalue v);

/* Fails with "expected WANTED", or by saying that `got` is undefined. */
_Noreturn void jwrong_type(jrun *run, jvalue got, const char *wanted);
int64_t jneed_integer(jrun *run, jvalue v);
jvalue jneed_string(jrun *run, jvalue v);

/* Strings, lists and tuples. Adding to the end again and again takes linear time in all. */
jvalue jconcat(jrun *run, jvalue left, jvalue right);
jvalue jpart(jvalue whole, size_t start, size_t end);
void jpush(jrun *run, jvalue *list, jvalue item);
jvalue jpair(jrun *run, jvalue first, jvalue second);

/* Also for views and ranges. */
jvalue jitem_at(jvalue sequence, size_t index);

bool jtruth(jvalue v);
bool jequal(jrun *run, jvalue a, jvalue b);

typedef enum { J_LESS = 1, J_SAME = 2, J_GREATER = 4 } jorder;

/* Zero if either is NaN. */
jorder jcompare(jrun *run, jvalue a, jvalue b);
