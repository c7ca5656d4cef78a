#pragma once

#include "support/sample.h"

/* A finished sample of every kind of node, with views, dead results and parts of transformer
 * layers. It has two symbols, and may run at any sizes. Its states carry one run into the next. */
sample *random_graph(unsigned seed);

/* Whether that seed's weights and states are all such that no back end rounds what it is given. */
static inline bool random_graph_is_float(unsigned seed) {
    return seed % 2 == 0;
}

/* Up to the bounds, and often at them or at zero. */
symbol_sizes random_sizes(sample *s);
