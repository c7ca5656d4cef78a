/* Each pass takes linear time and no recursion, since a grammar may be a chain of any length. */
#include "base/alloc.h"
#include "text/grammar/network.h"

/* The last node goes first, so that a run of empty nodes is passed in one step. A call that then
 * leads straight to the return needs no frame. */
static void bypass_empty_nodes(grammar *g) {
    for (size_t i = g->node_count; i-- > 0;) {
        const grammar_node *next = &g->nodes[g->nodes[i].next];
        if (next->kind == NODE_EMPTY) g->nodes[i].next = next->next;
    }
}

static bool is_call(const grammar_node *node) {
    return node->kind == NODE_CALL || node->kind == NODE_REPEAT;
}

/* Whether the rule ends from a node only if it does from `next` and from its second. */
static bool needs_both(const grammar_node *node) {
    return node->kind == NODE_CALL || node->kind == NODE_NEEDS ||
           (node->kind == NODE_REPEAT && node->low);
}

/* The node other than `next` on which a node's fate hangs. */
static uint32_t second_of(const grammar *g, const grammar_node *node) {
    if (is_call(node) && needs_both(node)) return g->rules[node->operand].start;
    return node->kind == NODE_SPLIT || node->kind == NODE_NEEDS ? node->operand : node->next;
}

typedef struct {
    uint32_t *first, *link; /* lists of the edges into each node; node n has edges 2n and 2n + 1 */
    uint32_t *queue;
    bool *marked;
} workspace;

static void list_edges(const grammar *g, workspace *w) {
    for (uint32_t edge = 2; edge < 2 * g->node_count; edge++) {
        const grammar_node *node = &g->nodes[edge / 2];
        uint32_t target = edge % 2 ? second_of(g, node) : node->next;
        w->link[edge] = w->first[target];
        w->first[target] = edge;
    }
}

static void mark_nodes_that_end(const grammar *g, workspace *w, bool with_text) {
    memset(w->marked, 0, g->node_count);
    w->marked[RETURN_NODE] = true;
    w->queue[0] = RETURN_NODE;
    for (size_t done = 0, count = 1; done < count; done++) {
        for (uint32_t edge = w->first[w->queue[done]]; edge; edge = w->link[edge]) {
            const grammar_node *node = &g->nodes[edge / 2];
            bool ends = needs_both(node) ? w->marked[node->next] && w->marked[second_of(g, node)]
                        : node->kind >= NODE_BYTE ? with_text && node->low <= node->high
                                                  : true;
            if (!ends || w->marked[edge / 2]) continue;
            w->marked[edge / 2] = true;
            w->queue[count++] = edge / 2;
        }
    }
}

static void enqueue(workspace *w, size_t *count, uint32_t node) {
    if (!w->marked[node]) w->queue[(*count)++] = node;
    w->marked[node] = true;
}

/* Lists the rules that each rule can start with: those of rule r are link[first[r]] and on. */
static void list_first_calls(const grammar *g, workspace *w) {
    memset(w->marked, 0, g->node_count);
    uint32_t calls = 0;
    for (size_t rule = 0; rule < g->rule_count; rule++) {
        w->first[rule] = calls;
        size_t count = 0;
        enqueue(w, &count, g->rules[rule].start);
        for (size_t done = 0; done < count; done++) {
            const grammar_node *node = &g->nodes[w->queue[done]];
            if (node->kind >= NODE_BYTE) continue;
            if (node->kind == NODE_SPLIT) enqueue(w, &count, node->operand);
            if (is_call(node)) w->link[calls++] = node->operand;
            if (!is_call(node) || !needs_both(node) || g->nodes[second_of(g, node)].nullable)
                enqueue(w, &count, node->next);
        }
    }
    w->first[g->rule_count] = calls;
}

/* A depth-first search, with `queue` as its stack. A marked rule with no rank is on the stack. The
 * rule of a repetition is numbered after the one that holds it, so a cycle is met at a named rule.
 */
static int32_t rank_rules(grammar *g, workspace *w, uint32_t *calls_done) {
    memset(w->marked, 0, g->rule_count);
    uint32_t rank = (uint32_t)g->rule_count;
    for (uint32_t origin = 0; origin < g->rule_count; origin++) {
        size_t depth = 0;
        enqueue(w, &depth, origin);
        while (depth) {
            uint32_t rule = w->queue[depth - 1], call = w->first[rule] + calls_done[rule]++;
            if (call == w->first[rule + 1]) {
                g->rules[rule].rank = rank--;
                depth--;
                continue;
            }
            uint32_t callee = w->link[call];
            if (w->marked[callee] && !g->rules[callee].rank) return (int32_t)callee;
            enqueue(w, &depth, callee);
        }
    }
    return NO_RULE;
}

bool grammar_analyze(grammar *g, int32_t *left_recursive) {
    size_t size = g->node_count + g->rule_count;
    workspace w = {NEW_ARRAY(uint32_t, size), NEW_ARRAY(uint32_t, 2 * size),
                   NEW_ARRAY(uint32_t, size), NEW_ARRAY(bool, size)};
    uint32_t *calls_done = NEW_ARRAY(uint32_t, g->rule_count);
    bool allocated = w.first && w.link && w.queue && w.marked && calls_done;
    if (allocated) {
        bypass_empty_nodes(g);
        list_edges(g, &w);
        mark_nodes_that_end(g, &w, false);
        for (size_t i = 0; i < g->node_count; i++) g->nodes[i].nullable = w.marked[i];
        mark_nodes_that_end(g, &w, true);
        for (size_t i = 0; i < g->node_count; i++) g->nodes[i].viable = w.marked[i];
        list_first_calls(g, &w);
        *left_recursive = rank_rules(g, &w, calls_done);
    }
    mem_free(w.first);
    mem_free(w.link);
    mem_free(w.queue);
    mem_free(w.marked);
    mem_free(calls_done);
    return allocated;
}
