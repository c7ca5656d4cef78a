/* Python's two ways to fill in a pattern. */
#pragma once

#include "text/jinja/builtins.h"

/* pattern % values */
jvalue jformat_percent(jrun *run, jvalue pattern, jvalue values);

/* pattern.format(arguments) */
jvalue jformat_braces(jrun *run, jvalue pattern, const jarguments *arguments);
