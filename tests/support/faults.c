#include "support/faults.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/alloc.h"

static void *allocate_counted(size_t size) {
    return mem_alloc(size, 1);
}

void fail_json_too(bool fails) {
    json_set_alloc_funcs(fails ? allocate_counted : malloc, fails ? mem_free : free);
}
