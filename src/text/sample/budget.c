#include "text/sample/budget.h"

#include "text/utf8.h"

keel_status budget_open(budget_state *budget, const reasoning_budget *options, const tokenizer *tok,
                        keel_error *err) {
    if (!options->open) return KEEL_OK;
    budget->options = *options;
    budget->options.message = (slice){0};
    budget->tok = tok;
    budget_reset(budget);
    encode_options text = {.continues = true}, mark = {.parse_control = true, .continues = true};
    TRY(tokenizer_encode(tok, options->message, text, &budget->closings[0], err));
    TRY(tokenizer_encode(tok, slice_of(options->close), mark, &budget->closings[0], err));
    return tokenizer_encode(tok, slice_of(options->last_close), mark, &budget->closings[1], err);
}

void budget_close(budget_state *budget) {
    for (size_t i = 0; i < COUNT_OF(budget->closings); i++) token_list_free(&budget->closings[i]);
}

void budget_reset(budget_state *budget) {
    budget->is_open = budget->options.is_open;
    budget->spent = budget->closed = budget->forced = budget->visible = budget->text.size = 0;
}

static const token_list *closing_of(const budget_state *budget) {
    return &budget->closings[budget->closed > 0];
}

token_id budget_next(const budget_state *budget) {
    bool is_due = budget->is_open && budget->spent >= budget->options.tokens &&
                  !utf8_unfinished_size(recent_slice(&budget->text));
    return budget->forced || is_due ? closing_of(budget)->ids[budget->forced] : NO_TOKEN;
}

void budget_accept(budget_state *budget, token_id token) {
    const reasoning_budget *o = &budget->options;
    if (!o->open) return;
    budget->forced = token == budget_next(budget) ? budget->forced + 1 : 0;
    if (budget->forced == closing_of(budget)->count) {
        budget->forced = 0;
        budget->closed++;
    }
    budget->spent += budget->is_open;
    slice piece = tokenizer_piece(budget->tok, token, true);
    for (size_t i = 0; i < piece.size; i++) {
        recent_add(&budget->text, piece.data[i]);
        budget->visible += !slice_is_blank((slice){piece.data + i, 1});
        if (budget->is_open)
            budget->is_open = !recent_ends_with(&budget->text, o->close);
        else if (o->reopens || budget->visible == strlen(o->open))
            budget->is_open = recent_ends_with(&budget->text, o->open);
    }
}
