#include "text/grammar/formats.h"

#include "base/strings.h"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define BY_FOUR "(0[48]|[2468][048]|[13579][26])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" BY_FOUR "|" BY_FOUR "00)-02-29)"
#define HOUR_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_MINUTE ")"

#define N "\\d{1,4}"
#define DURATION_TIME "T(" N "H(" N "M(" N "S)?)?|" N "M(" N "S)?|" N "S)"
#define DURATION_DATE "(" N "Y(" N "M(" N "D)?)?|" N "M(" N "D)?|" N "D)"

#define HEX "[0-9a-fA-F]"
#define UUID(version, variant) \
    "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}$"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define WORD HEX "{1,4}"
#define WORDS(more) "(" WORD "(:" WORD "){0," #more "})?"
#define IPV6                                                                                    \
    "(" WORD ":){7}" WORD                                                                       \
    "|::" WORDS(6) "|" WORD "::" WORDS(5) "|(" WORD ":){2}:" WORDS(4) "|(" WORD ":){3}:" WORDS( \
        3) "|(" WORD ":){4}:" WORDS(2) "|(" WORD ":){5}:" WORDS(1) "|(" WORD ":){6}:(" WORD     \
                                                                   ")?|(" WORD ":){7}:"

/* Short enough that a whole name keeps within 253 characters. */
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,29}[a-zA-Z0-9])?"
#define DOMAIN_NAME "(" LABEL "\\.){1,4}[a-zA-Z]{2,24}"
#define URI_CHARACTER(more) "([\\w.~!$&'()*+,;=:@/" more "-]|%" HEX HEX ")"
#define URI_PATH URI_CHARACTER("?") "*(#" URI_CHARACTER("?") "*)?"
#define URI                                                                           \
    "[a-z][a-z0-9+.-]{0,15}://(" DOMAIN_NAME "|" LABEL "|" OCTET "(\\." OCTET "){3})" \
    "(:[1-5]?\\d{1,4})?([/?]" URI_PATH ")?"
#define URI_WITH_NO_HOST "(file:///|(mailto|urn|tel|data):[a-zA-Z0-9+])" URI_PATH

static const struct {
    const char *name, *pattern;
} formats[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(" DURATION_DATE "(" DURATION_TIME ")?|" DURATION_TIME "|" N "W)$"},
    {"uuid", UUID(HEX, HEX)},
    {"uuid4", UUID("4", "[89abAB]")},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
    {"ipv6", "^(" IPV6 ")$"},
    {"hostname", "^(" LABEL "\\.){0,6}" LABEL "$"},
    {"email", "^(?=[^@]{1,64}@)[\\w'+-]+(\\.[\\w'+-]+)*@" DOMAIN_NAME "$"},
    {"uri", "^(" URI "|" URI_WITH_NO_HOST ")$"},
    {"url", "^" URI "$"},
};

const char *format_pattern(const char *format) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(formats[i].name, format) == 0) return formats[i].pattern;
    return NULL;
}
