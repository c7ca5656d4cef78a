/* A byte of flags, and a text, which json_parse must read as jansson does. */
#include "base/json_parse.h"
#include "fuzz/support/fuzz.h"
#include "text/fields.h"

void fuzz_one(slice input) {
    static const size_t choices[] = {JSON_DECODE_ANY, JSON_ALLOW_NUL, JSON_REJECT_DUPLICATES,
                                     JSON_DECODE_INT_AS_REAL};
    size_t chosen = take_byte(&input), flags = 0;
    for (size_t i = 0; i < COUNT_OF(choices); i++) flags |= chosen >> i & 1 ? choices[i] : 0;
    json_error_t fault;
    json_t *ours = json_parse(input, flags, &fault);
    json_t *theirs = json_loadb(input.data, input.size, flags, NULL);
    /* jansson passes over a NUL byte after a number or a word. */
    if (memchr(input.data, 0, input.size))
        MUST(!ours);
    else
        MUST(ours ? json_equal(ours, theirs) : !theirs);
    MUST(ours || (fault.text[0] && !json_lacked_memory(&fault)));
    json_decref(ours);
    json_decref(theirs);

    fields request;
    passed(fields_open(&request, input, NULL, &last_error));
    fields_close(&request);
}
