/* Walks the tree. */
#include "text/jinja/iterate.h"
#include "text/jinja/print.h"
#include "text/jinja/syntax.h"
#include "text/jinja/text.h"

/* The values of one scope's names. It lasts as long as the run, since a macro may hold on to it. */
typedef struct jframe {
    const struct jframe *parent;
    const jscope *scope;
    const jdict *variables;
    jvalue slots[];
} jframe;

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static jvalue evaluate(jrun *run, jframe *frame, const jnode *node);
static flow execute(jrun *run, jframe *frame, const jnode *statements);

static jvalue first_value(jrun *run, const jframe *frame, const jsymbol *symbol) {
    jrun_spend(run, COST_OPERATION + symbol->hops);
    if (symbol->hops) {
        for (uint32_t i = 0; i < symbol->hops && frame->parent; i++) frame = frame->parent;
        return frame->slots[symbol->outer_slot];
    }
    if (symbol->assigned_first) return jundefined(symbol->name);
    jvalue given = jdict_get(run, frame->variables, symbol->name);
    if (given.kind != J_ABSENT) return given;
    const jbuiltin *global = jbuiltin_find(run, jglobals, symbol->name);
    return global ? (jvalue){.kind = J_FUNCTION, .function = global} : jundefined(symbol->name);
}

static jframe *reset(jrun *run, jframe *frame) {
    for (size_t i = 0; i < frame->scope->slots.count; i++)
        frame->slots[i] = first_value(run, frame, &frame->scope->symbols[i]);
    return frame;
}

static jframe *new_frame(jrun *run, const jframe *parent, const jscope *scope,
                         const jdict *variables) {
    jframe *frame = jrun_alloc(run, 1, sizeof *frame + scope->slots.count * sizeof(jvalue));
    *frame = (jframe){parent, scope, variables};
    return frame;
}

static jframe *enter(jrun *run, const jframe *parent, const jscope *scope) {
    return reset(run, new_frame(run, parent, scope, parent->variables));
}

static jvalue capture(jrun *run, jframe *frame, const jnode *statements) {
    size_t mark = jtext_begin(run);
    execute(run, frame, statements);
    return jtext_end(run, mark);
}

/* Evaluates the items up to the first that has a name. */
static jvalue evaluate_list(jrun *run, jframe *frame, const jnode *items, jkind kind) {
    uint32_t count = 0;
    for (const jnode *item = items; item && item->kind != JNODE_NAMED; item = item->next) count++;
    jvalue *values = jrun_alloc(run, count, sizeof *values);
    for (uint32_t i = 0; i < count; i++, items = items->next)
        values[i] = evaluate(run, frame, items);
    return (jvalue){.kind = kind, .items = values, .size = count};
}

static jvalue evaluate_dict(jrun *run, jframe *frame, const jnode *node) {
    jvalue flat = evaluate_list(run, frame, node->items, J_LIST), dict = jdict_new(run);
    for (size_t i = 0; i < flat.size; i += 2)
        jdict_put(run, dict.dict, flat.items[i], flat.items[i + 1]);
    return dict;
}

static void bind_parameters(jrun *run, jframe *frame, const jnode *macro, const jarguments *given) {
    size_t position = 0, named = 0;
    for (const jnode *parameter = macro->items; parameter; parameter = parameter->next) {
        bool by_position = position < given->list.size;
        jvalue v = by_position ? given->list.items[position++]
                               : jdict_get(run, &given->named, parameter->value);
        named += !by_position && v.kind != J_ABSENT;
        frame->slots[parameter->slot] = v;
    }
    if (position < given->list.size || named < given->named.count)
        JFAIL(run, "the macro '%s' cannot take these arguments", jtext_utf8(run, macro->value));
    for (const jnode *parameter = macro->items; parameter; parameter = parameter->next)
        if (frame->slots[parameter->slot].kind == J_ABSENT)
            frame->slots[parameter->slot] = parameter->operand
                                                ? evaluate(run, frame, parameter->operand)
                                                : jundefined(parameter->value);
}

static jvalue call(jrun *run, jvalue callee, const jarguments *arguments) {
    if (callee.kind == J_FUNCTION)
        return jbuiltin_call(run, callee.function, callee.self ? *callee.self : JABSENT, arguments);
    if (callee.kind != J_MACRO) jwrong_type(run, callee, "something to call");
    jframe *frame = enter(run, callee.closure, callee.macro->scope);
    bind_parameters(run, frame, callee.macro, arguments);
    return capture(run, frame, callee.macro->body);
}

static jvalue evaluate_call(jrun *run, jframe *frame, const jnode *node) {
    jvalue operand = evaluate(run, frame, node->operand);
    jarguments arguments = {.list = evaluate_list(run, frame, node->items, J_LIST)};
    for (const jnode *item = node->items; item; item = item->next)
        if (item->kind == JNODE_NAMED)
            jdict_put(run, &arguments.named, item->value, evaluate(run, frame, item->operand));
    if (node->kind == JNODE_CALL) return call(run, operand, &arguments);
    if (!node->builtin)
        jbuiltin_unknown(run, node->kind == JNODE_TEST ? "test" : "filter", node->value);
    return jbuiltin_call(run, node->builtin, operand, &arguments);
}

static jvalue evaluate_access(jrun *run, jframe *frame, const jnode *node) {
    jvalue owner = evaluate(run, frame, node->operand);
    if (node->kind == JNODE_ATTRIBUTE) return jget_attribute(run, owner, node->value);
    if (node->kind == JNODE_ITEM) return jget_item(run, owner, evaluate(run, frame, node->items));
    const jvalue *bounds = evaluate_list(run, frame, node->items, J_LIST).items;
    return jget_slice(run, owner, bounds[0], bounds[1], bounds[2]);
}

static jvalue evaluate_chain(jrun *run, jframe *frame, const jnode *node) {
    jvalue left = evaluate(run, frame, node->items);
    for (const jnode *item = node->items->next; item; item = item->next) {
        bool is_logic = node->kind == JNODE_OR || node->kind == JNODE_AND;
        if (is_logic && jtruth(left) == (node->kind == JNODE_OR)) return left;
        jvalue right = evaluate(run, frame, item);
        jvalue result = is_logic ? right : joperate(run, item->op, left, right);
        if (node->kind == JNODE_COMPARE && !(item->next && jtruth(result))) return result;
        left = node->kind == JNODE_COMPARE ? right : result;
    }
    return left;
}

static jvalue evaluate_sign(jrun *run, jframe *frame, const jnode *node) {
    jvalue number = evaluate(run, frame, node->operand);
    if (!jis_number(number)) jwrong_type(run, number, "a number");
    return joperate(run, J_MULTIPLY, number, node->value);
}

static jvalue evaluate_kind(jrun *run, jframe *frame, const jnode *node) {
    switch (node->kind) {
    case JNODE_CONSTANT:
        return node->value;
    case JNODE_VARIABLE: /* absent while an earlier parameter's default is evaluated */
        return frame->slots[node->slot].kind == J_ABSENT ? jundefined(node->value)
                                                         : frame->slots[node->slot];
    case JNODE_LIST:
    case JNODE_TUPLE:
        return evaluate_list(run, frame, node->items, node->kind == JNODE_LIST ? J_LIST : J_TUPLE);
    case JNODE_DICT:
        return evaluate_dict(run, frame, node);
    case JNODE_ATTRIBUTE:
    case JNODE_ITEM:
    case JNODE_SLICE:
        return evaluate_access(run, frame, node);
    case JNODE_CALL:
    case JNODE_FILTER:
    case JNODE_TEST:
        return evaluate_call(run, frame, node);
    case JNODE_NOT:
        return jbool(!jtruth(evaluate(run, frame, node->operand)));
    case JNODE_SIGN:
        return evaluate_sign(run, frame, node);
    case JNODE_CHOOSE:
        node = jtruth(evaluate(run, frame, node->test)) ? node->operand : node->otherwise;
        return node ? evaluate(run, frame, node) : JUNDEFINED;
    case JNODE_CAPTURE:
        return capture(run, enter(run, frame, node->scope), node->body);
    case JNODE_MACRO:
        return (jvalue){.kind = J_MACRO, .macro = node, .closure = frame};
    default:
        return evaluate_chain(run, frame, node);
    }
}

static jvalue evaluate(jrun *run, jframe *frame, const jnode *node) {
    uint32_t outer_line = run->line;
    run->line = node->line;
    jrun_enter(run);
    jvalue result = evaluate_kind(run, frame, node);
    jrun_leave(run);
    run->line = outer_line;
    return result;
}

static void assign(jrun *run, jframe *frame, const jnode *target, jvalue v) {
    jrun_enter(run);
    if (target->kind == JNODE_VARIABLE) {
        frame->slots[target->slot] = v;
    } else if (target->kind == JNODE_ATTRIBUTE) {
        jvalue owner = evaluate(run, frame, target->operand);
        if (owner.kind != J_NAMESPACE) jwrong_type(run, owner, "a namespace");
        jnamespace_check_name(run, target->value);
        jdict_put(run, owner.dict, target->value, v);
    } else {
        jvalue values = jlist(run, v);
        const jnode *item = target->items;
        size_t used = 0;
        for (; item && used < values.size; item = item->next)
            assign(run, frame, item, values.items[used++]);
        if (item || used < values.size)
            JFAIL(run, "cannot unpack %u values into these names", values.size);
    }
    jrun_leave(run);
}

/* The items that pass a loop's `if`. Each is tested only when it is needed. */
typedef struct {
    jiterator base;
    jiterator *input;
    jframe *frame;
    const jnode *clause;
} loop_filter;

static jvalue next_passing(jrun *run, jiterator *iterator) {
    loop_filter *filter = (loop_filter *)iterator;
    jvalue item;
    while ((item = jnext(run, filter->input)).kind != J_ABSENT) {
        if (filter->clause->target->kind == JNODE_TUPLE) {
            item = jlist(run, item);
            item.kind = J_TUPLE;
        }
        assign(run, reset(run, filter->frame), filter->clause->target, item);
        if (jtruth(evaluate(run, filter->frame, filter->clause->test))) break;
    }
    return item;
}

static jvalue loop_items(jrun *run, jframe *frame, const jnode *node) {
    jvalue items = evaluate(run, frame, node->operand);
    if (!node->test) return items;
    loop_filter *filter = JNEW(run, loop_filter);
    *filter = (loop_filter){{.advance = next_passing},
                            jiterate(run, items),
                            enter(run, frame, node->test->scope),
                            node->test};
    return jgenerator(&filter->base);
}

static flow execute_for(jrun *run, jframe *frame, const jnode *node) {
    jloop *loop = jloop_new(run, loop_items(run, frame, node));
    jframe *inner = new_frame(run, frame, node->scope, frame->variables);
    bool finished_a_pass = false; /* jinja2 runs `else` unless some pass reached the body's end */
    for (flow next = FLOW_ON; next != FLOW_BREAK && jloop_advance(run, loop);) {
        reset(run, inner)->slots[0] = (jvalue){.kind = J_LOOP, .loop = loop};
        assign(run, inner, node->target, loop->current);
        next = execute(run, inner, node->body);
        finished_a_pass |= next == FLOW_ON;
        run->line = node->line;
    }
    if (finished_a_pass || !node->otherwise) return FLOW_ON;
    return execute(run, enter(run, frame, node->otherwise->scope), node->otherwise->body);
}

static flow execute_one(jrun *run, jframe *frame, const jnode *node) {
    run->line = node->line;
    switch (node->kind) {
    case JNODE_PRINT:
        jput_str(run, evaluate(run, frame, node->operand));
        return FLOW_ON;
    case JNODE_SET:
        assign(run, frame, node->target, evaluate(run, frame, node->operand));
        return FLOW_ON;
    case JNODE_IF:
        for (const jnode *clause = node->items; clause; clause = clause->next)
            if (!clause->test || jtruth(evaluate(run, frame, clause->test)))
                return execute(run, frame, clause->body);
        return FLOW_ON;
    case JNODE_FOR:
        return execute_for(run, frame, node);
    default:
        return node->kind == JNODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static flow execute(jrun *run, jframe *frame, const jnode *statements) {
    jrun_enter(run);
    flow next = FLOW_ON;
    for (; statements && next == FLOW_ON; statements = statements->next)
        next = execute_one(run, frame, statements);
    jrun_leave(run);
    return next;
}

void jevaluate(jrun *run, const jnode *root, const jdict *variables) {
    execute(run, reset(run, new_frame(run, NULL, root->scope, variables)), root->body);
}
