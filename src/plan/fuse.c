#include "plan/fuse.h"

#include <stdio.h>

#include "base/alloc.h"

/* The last phases, counted from 1, to touch a root value. */
typedef struct {
    size_t read, written;
} last_touch;

static bool has_hazard(const graph *g, const schedule_step *step, const last_touch *touched,
                       size_t phase) {
    for (size_t i = 0; i < step->offer.node_count; i++) {
        const graph_node *node = &g->nodes[step->first_node + i];
        if (touched[node->result].read == phase || touched[node->result].written == phase)
            return true;
        for (int j = 0; j < node->operand_count; j++)
            if (touched[g->values[node->operands[j]].root].written == phase) return true;
    }
    return false;
}

static keel_status place_barriers(schedule *plan, const placement *where, keel_error *err) {
    const graph *g = plan->graph;
    last_touch *touched = NEW_ARRAY(last_touch, g->value_count);
    if (!touched) return FAIL_MEMORY(err, "planning");
    for (size_t s = 0, phase = 0; s < plan->step_count; s++) {
        schedule_step *step = &plan->steps[s];
        step->barrier = starts_leg(where, step->first_node) || has_hazard(g, step, touched, phase);
        phase += step->barrier;
        for (size_t i = 0; i < step->offer.node_count; i++) {
            const graph_node *node = &g->nodes[step->first_node + i];
            touched[node->result].written = phase;
            for (int j = 0; j < node->operand_count; j++)
                touched[g->values[node->operands[j]].root].read = phase;
        }
    }
    mem_free(touched);
    return KEEL_OK;
}

static feature_set undeclared(const device *dev, const graph *g, const graph_node *node) {
    return node_features(g, node) & ~dev->info.backend->features;
}

static bool failed_probe(const device *dev, const graph_node *node) {
    return dev->info.wrong_ops >> node->op & 1;
}

step_offer offer_at(device *dev, const graph *g, const weight_layout *layouts,
                    const symbol_sizes *bounds, size_t first_node, size_t node_limit) {
    size_t count = 0;
    const graph_node *nodes = &g->nodes[first_node];
    while (count < node_limit && !undeclared(dev, g, &nodes[count]) &&
           !failed_probe(dev, &nodes[count]))
        count++;
    if (!count) return (step_offer){.overwritable = NO_VALUE};
    return dev->info.backend->query_step(dev, g, layouts, bounds, first_node, count);
}

refusal_text describe_refusal(const device *dev, const graph *g, const graph_node *node) {
    const graph_value *operand = &g->values[node->operands[0]];
    feature_set missing = undeclared(dev, g, node);
    refusal_text made;
    snprintf(made.text, sizeof made.text, "%s cannot run %s%s%s on %s (%s)", dev->info.name,
             op_name(node->op), missing ? " with " : "", missing ? feature_words(missing) : "",
             operand->name, type_name(operand->type));
    return made;
}

keel_status fuse_steps(schedule *plan, const weight_set *weights, size_t node_limit,
                       keel_error *err) {
    const graph *g = plan->graph;
    const placement *where = &weights->where;
    for (size_t first = 0, leg_end = 0; first < g->node_count;) {
        const graph_node *node = &g->nodes[first];
        while (leg_end == first || (leg_end < g->node_count && !starts_leg(where, leg_end)))
            leg_end++;
        device *dev = where->devices[place_of_node(where, first)];
        size_t limit = MIN(node_limit, leg_end - first);
        step_offer offer = {.node_count = 1, .overwritable = NO_VALUE};
        if (node->op != OP_COPY)
            offer = offer_at(dev, g, weights->layouts, &plan->bounds, first, limit);
        if (!offer.node_count)
            return FAIL(err, KEEL_ERROR_UNSUPPORTED, "run this model on another device", "%s",
                        describe_refusal(dev, g, node).text);
        if (offer.node_count > limit)
            return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                        "%s offered a step of %zu nodes where %zu were allowed", dev->info.name,
                        offer.node_count, limit);
        plan->steps[plan->step_count++] = (schedule_step){.first_node = first, .offer = offer};
        first += offer.node_count;
    }
    return place_barriers(plan, where, err);
}
