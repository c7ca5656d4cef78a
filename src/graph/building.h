/* What builder.c, which makes values and nodes, offers to the shape rules. */
#pragma once

#include "graph/builder.h"

/* Whether the builder has no error yet and all these values exist. */
bool builder_accepts(builder *b, const char *what, const value_id *values, int count);

/* Records that `what` breaks `rule`, with the shapes of `values`. Returns NO_VALUE. */
value_id builder_refuse(builder *b, const char *what, const char *rule, const value_id *values,
                        int count);

/* A state of a recurrent operation. */
value_id builder_add_state(builder *b, const char *name, state_kind kind, size_t rows, size_t cols);

/* Appends a node whose result is a new temporary. */
value_id builder_add_result(builder *b, graph_node node, tensor_type type, row_count rows,
                            size_t cols);

/* Appends a node whose result is already set. */
value_id builder_add_node(builder *b, graph_node node);
