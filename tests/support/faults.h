/* For tests that fail each allocation in turn. */
#pragma once

#include <stdbool.h>

/* Whether jansson's allocations count for mem_fail_nth too. */
void fail_json_too(bool fails);
