#include "text/sampler.h"

#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/random.h"
#include "text/sample/budget.h"
#include "text/sample/dry.h"
#include "text/sample/filters.h"

/* The few tokens with a bias or a penalty are kept apart, so that the rest are read in place. */
typedef struct {
    token_id token;
    float bias;
    uint32_t count; /* among the tokens that the penalties see */
    float dry;      /* during one pick */
} adjustment;

struct sampler {
    sampler_options options; /* without its arrays */
    size_t vocab_size;
    rng random;
    shortlist list;
    adjustment *adjustments;
    size_t adjustment_count;
    uint32_t *adjustment_of; /* for each token: its index plus one, or zero */
    token_id *recent;        /* a ring of repeat_last_n */
    size_t accepted;
    sampler_order steps; /* that are on */
    size_t leading;      /* penalties among them, which apply as the list is made */
    float *spare_logits;
    dry_history dry;
    budget_state budget;
    bool has_picked;
};

sampler_options sampler_defaults(void) {
    return (sampler_options){
        .temperature = 0.8f,
        .top_k = 40,
        .top_p = 0.95f,
        .min_p = 0.05f,
        .typical_p = 1,
        .top_n_sigma = -1,
        .xtc_threshold = 0.1f,
        .dynatemp_exponent = 1,
        .dry = {.base = 1.75f, .allowed_length = 2, .last_n = 64, .breakers = "\n\0:\0\"\0*"},
        .repeat_last_n = 64,
        .repeat_penalty = 1};
}

static keel_status require(bool allowed, const char *name, double value, const char *remedy,
                           keel_error *err) {
    return allowed ? KEEL_OK
                   : FAIL(err, KEEL_ERROR_ARGUMENT, remedy, "%s cannot be %.8g", name, value);
}

keel_status sampler_check(const sampler_options *options, keel_error *err) {
    const char *finite = "give a finite number";
    sampler_options o = *options;
    TRY(require(isfinite(o.temperature), "the temperature", o.temperature, finite, err));
    TRY(require(o.top_p >= 0 && o.top_p <= 1, "top-p", o.top_p,
                "give a number from 0 to 1, where 1 turns it off", err));
    TRY(require(o.min_p >= 0 && o.min_p <= 1, "min-p", o.min_p,
                "give a number from 0 to 1, where 0 turns it off", err));
    TRY(require(o.repeat_last_n >= -1 && o.repeat_last_n <= 1 << 24, "repeat-last-n",
                o.repeat_last_n, "give a count of tokens up to 16777216, or -1 for all", err));
    TRY(require(isfinite(o.repeat_penalty) && o.repeat_penalty > 0, "the repeat penalty",
                o.repeat_penalty, "give a number above 0, where 1 turns it off", err));
    TRY(require(isfinite(o.frequency_penalty), "the frequency penalty", o.frequency_penalty, finite,
                err));
    TRY(require(isfinite(o.presence_penalty), "the presence penalty", o.presence_penalty, finite,
                err));
    for (size_t i = 0; i < o.bias_count; i++)
        TRY(require(o.biases[i].bias < INFINITY, "a logit bias", o.biases[i].bias,
                    "give a finite number, or -inf to ban the token", err));
    return KEEL_OK;
}

sampler_order sampler_active_steps(const sampler_options *o) {
    const bool is_on[STEP_COUNT] = {
        [STEP_PENALTIES] =
            o->repeat_last_n != 0 &&
            (o->repeat_penalty != 1 || o->frequency_penalty != 0 || o->presence_penalty != 0),
        [STEP_DRY] = o->dry.multiplier > 0 && o->dry.base >= 1 && o->dry.last_n != 0,
        [STEP_TOP_N_SIGMA] = o->top_n_sigma > 0,
        [STEP_TOP_K] = o->top_k > 0,
        [STEP_TYPICAL] = (o->typical_p > 0) && (o->typical_p < 1),
        [STEP_TOP_P] = o->top_p<1, [STEP_MIN_P] = o->min_p> 0,
        [STEP_XTC] = o->xtc_probability > 0 && o->xtc_threshold <= 0.5f,
        [STEP_TEMPERATURE] = o->temperature != 1 || o->dynatemp_range > 0,
        [STEP_INFILL] = o->tok != NULL,
    };
    sampler_order active = {.is_given = true};
    for (int i = 0; i < (o->order.is_given ? o->order.count : STEP_INFILL); i++) {
        uint8_t step = o->order.is_given ? o->order.steps[i] : (uint8_t)i;
        if (is_on[step]) active.steps[active.count++] = step;
    }
    return active;
}

static bool has_step(const sampler *chooser, sampler_step step) {
    return memchr(chooser->steps.steps, (int)step, chooser->steps.count) != NULL;
}

static bool in_vocabulary(const sampler *chooser, token_id token) {
    return token >= 0 && (size_t)token < chooser->vocab_size;
}

static adjustment *adjustment_for(sampler *chooser, token_id token) {
    uint32_t *place = &chooser->adjustment_of[token];
    if (!*place) {
        chooser->adjustments[chooser->adjustment_count++] = (adjustment){.token = token};
        *place = (uint32_t)chooser->adjustment_count;
    }
    return &chooser->adjustments[*place - 1];
}

static void drop_if_idle(sampler *chooser, adjustment *item) {
    if (item->count || item->bias != 0) return;
    token_id token = item->token;
    *item = chooser->adjustments[--chooser->adjustment_count];
    chooser->adjustment_of[item->token] = chooser->adjustment_of[token];
    chooser->adjustment_of[token] = 0;
}

static keel_status add_bias(sampler *chooser, logit_bias bias, keel_error *err) {
    if (!in_vocabulary(chooser, bias.token))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the id of a token of this model",
                    "a logit bias names token %d, but the last token is %zu", bias.token,
                    chooser->vocab_size - 1);
    adjustment *item = adjustment_for(chooser, bias.token);
    double sum = (double)item->bias + bias.bias;
    item->bias = isinf(sum) ? -INFINITY : clamp_finite(sum);
    return KEEL_OK;
}

static keel_status prepare(sampler *chooser, const sampler_options *options, keel_error *err) {
    size_t size = chooser->vocab_size, banned = 0;
    chooser->list.items = NEW_ARRAY(choice, size);
    chooser->adjustments = NEW_ARRAY(adjustment, size);
    chooser->adjustment_of = NEW_ARRAY(uint32_t, size);
    chooser->recent = NEW_ARRAY(token_id, MAX(chooser->options.repeat_last_n, 0));
    chooser->spare_logits = NEW_ARRAY(float, has_step(chooser, STEP_TYPICAL) ? size : 0);
    if (!chooser->list.items || !chooser->adjustments || !chooser->adjustment_of ||
        !chooser->recent || !chooser->spare_logits ||
        (has_step(chooser, STEP_DRY) &&
         !dry_open(&chooser->dry, &chooser->options.dry, options->tok)))
        return FAIL_MEMORY(err, "the sampler");
    TRY(budget_open(&chooser->budget, &options->budget, options->tok, err));
    for (size_t i = 0; i < options->bias_count; i++)
        TRY(add_bias(chooser, options->biases[i], err));
    for (size_t i = 0; i < options->banned_count; i++)
        TRY(add_bias(chooser, (logit_bias){options->banned[i], -INFINITY}, err));
    for (size_t i = 0; i < chooser->adjustment_count; i++)
        banned += chooser->adjustments[i].bias == -INFINITY;
    if (banned == size)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "ban fewer tokens", "no token is left to pick");
    return KEEL_OK;
}

keel_status sampler_create(const sampler_options *options, size_t vocab_size, sampler **created,
                           keel_error *err) {
    TRY(sampler_check(options, err));
    sampler *chooser = NEW(sampler);
    if (!chooser) return FAIL_MEMORY(err, "the sampler");
    *chooser = (sampler){.options = *options, .vocab_size = vocab_size, .random = {options->seed}};
    chooser->options.biases = NULL;
    chooser->options.banned = NULL;
    chooser->steps = sampler_active_steps(options);
    while (chooser->leading < chooser->steps.count &&
           chooser->steps.steps[chooser->leading] <= STEP_DRY)
        chooser->leading++;
    if (!has_step(chooser, STEP_PENALTIES)) chooser->options.repeat_last_n = 0;
    keel_status status = prepare(chooser, options, err);
    if (status == KEEL_OK)
        *created = chooser;
    else
        sampler_free(chooser);
    return status;
}

void sampler_free(sampler *chooser) {
    if (!chooser) return;
    mem_free(chooser->list.items);
    mem_free(chooser->adjustments);
    mem_free(chooser->adjustment_of);
    mem_free(chooser->recent);
    mem_free(chooser->spare_logits);
    dry_close(&chooser->dry);
    budget_close(&chooser->budget);
    mem_free(chooser);
}

void sampler_accept(sampler *chooser, token_id token) {
    int32_t window = chooser->options.repeat_last_n;
    if (!in_vocabulary(chooser, token)) return;
    if (chooser->has_picked) budget_accept(&chooser->budget, token);
    if (chooser->dry.window) dry_accept(&chooser->dry, token);
    if (window == 0) return;
    adjustment_for(chooser, token)->count++;
    if (window < 0) return;
    token_id *slot = &chooser->recent[chooser->accepted % (size_t)window];
    if (chooser->accepted++ >= (size_t)window) {
        adjustment *oldest = adjustment_for(chooser, *slot);
        oldest->count--;
        drop_if_idle(chooser, oldest);
    }
    *slot = token;
}

void sampler_forget(sampler *chooser) {
    chooser->accepted = 0;
    chooser->has_picked = false;
    dry_forget(&chooser->dry);
    budget_reset(&chooser->budget);
    for (size_t i = chooser->adjustment_count; i-- > 0;) {
        chooser->adjustments[i].count = 0;
        drop_if_idle(chooser, &chooser->adjustments[i]);
    }
}

static double penalize(const sampler *chooser, sampler_step step, adjustment item, double logit) {
    const sampler_options *options = &chooser->options;
    if (step == STEP_DRY) return logit - item.dry;
    if (!item.count) return logit;
    logit = logit > 0 ? logit / options->repeat_penalty : logit * options->repeat_penalty;
    return logit - ((double)item.count * options->frequency_penalty + options->presence_penalty);
}

static float adjusted_logit(const sampler *chooser, adjustment item, const float *logits) {
    if (item.bias == -INFINITY || !mask_has(chooser->list.allowed, (size_t)item.token))
        return -INFINITY;
    double logit = (double)logits[item.token] + item.bias;
    for (size_t i = 0; i < chooser->leading; i++)
        logit = penalize(chooser, chooser->steps.steps[i], item, logit);
    return clamp_finite(logit);
}

/* Lists the best `wanted` adjusted logits of those that reach `floor`. */
static keel_status gather(sampler *chooser, const float *logits, size_t wanted, float floor,
                          keel_error *err) {
    shortlist *list = &chooser->list;
    token_id bad =
        shortlist_gather(list, logits, chooser->adjustment_of, chooser->vocab_size, wanted, floor);
    if (bad != NO_TOKEN)
        return FAIL(err, KEEL_ERROR_NUMERIC,
                    "the model's file may be damaged: download it again, or try another "
                    "quantization",
                    "the model computed %s as the logit of token %d",
                    isnan(logits[bad]) ? "NaN" : "infinity", bad);
    for (size_t i = 0; i < chooser->adjustment_count; i++) {
        adjustment item = chooser->adjustments[i];
        float logit = adjusted_logit(chooser, item, logits);
        if (logit >= floor) list->items[list->count++] = (choice){logit, item.token, 1};
    }
    if (list->count > wanted) shortlist_keep(list, (double)wanted);
    return KEEL_OK;
}

/* Top-p needs every token's weight, but only those that might stay are listed. */
static keel_status list_without_top_k(sampler *chooser, const float *logits, double top_p,
                                      double min_p, keel_error *err) {
    size_t size = chooser->vocab_size;
    TRY(gather(chooser, logits, 1, -FLT_MAX, err));
    float best = best_logit(&chooser->list);
    if (top_p == 1) return gather(chooser, logits, size, floor_for(best, min_p), err);

    double total =
        sum_of_weights(logits, chooser->list.allowed, chooser->adjustment_of, size, best);
    for (size_t i = 0; i < chooser->adjustment_count; i++)
        total += expf(adjusted_logit(chooser, chooser->adjustments[i], logits) - best);
    /* All the tokens that are lighter than this weigh less together than top-p discards. */
    double negligible = (1 - top_p) * total / (double)size;
    TRY(gather(chooser, logits, size, floor_for(best, fmin(fmax(min_p, negligible), 1)), err));
    weigh(&chooser->list, best);
    shortlist_keep(&chooser->list, top_p * total);
    return KEEL_OK;
}

/* The Gumbel-max draw, with each token's noise made from its id. The list's order then does not
 * matter, and a last-bit change in the logits seldom changes a seed's token. */
static token_id draw(sampler *chooser, double temperature) {
    const shortlist *list = &chooser->list;
    uint64_t key = rng_next(&chooser->random);
    double best = best_logit(list), scale = 1 / temperature;
    double top_score = -INFINITY;
    token_id winner = NO_TOKEN;
    for (size_t i = 0; i < list->count; i++) {
        choice item = list->items[i];
        double score = (item.logit - best) * scale;
        double unit = rng_unit(&(rng){key + (uint64_t)item.token * 0xd1342543de82ef95});
        /* The noise is at most -log(unit), which here is under 7: too little to win. */
        if (unit > 0.001 && score + 7 < top_score) continue;
        score -= log(-log1p(-unit));
        if (score > top_score) {
            top_score = score;
            winner = item.token;
        }
    }
    return winner;
}

static bool can_pick(const sampler *chooser) {
    for (size_t start = 0; start < chooser->vocab_size; start += MASK_WORD_BITS) {
        uint32_t bits = mask_word(chooser->list.allowed, start);
        for (size_t id = start; bits && id < chooser->vocab_size; id++, bits >>= 1) {
            uint32_t place = chooser->adjustment_of[id];
            if (bits & 1 && (!place || chooser->adjustments[place - 1].bias > -INFINITY))
                return true;
        }
    }
    return false;
}

keel_status sampler_sample(sampler *chooser, const float *logits, token_id *token,
                           keel_error *err) {
    return sampler_sample_matching(chooser, NULL, logits, token, err);
}

static bool may_pick(const sampler *chooser, token_id token) {
    if (!in_vocabulary(chooser, token) || !mask_has(chooser->list.allowed, (size_t)token))
        return false;
    uint32_t place = chooser->adjustment_of[token];
    return !place || chooser->adjustments[place - 1].bias > -INFINITY;
}

static void apply_penalty(sampler *chooser, sampler_step step) {
    for (choice *item = chooser->list.items; item < chooser->list.items + chooser->list.count;
         item++) {
        uint32_t place = chooser->adjustment_of[item->token];
        if (place)
            item->logit =
                clamp_finite(penalize(chooser, step, chooser->adjustments[place - 1], item->logit));
    }
}

static void apply_temperature(sampler *chooser) {
    const sampler_options *o = &chooser->options;
    shortlist *list = &chooser->list;
    double temperature = o->temperature;
    if (o->dynatemp_range > 0) {
        double low = fmax(temperature - o->dynatemp_range, 0),
               high = temperature + o->dynatemp_range;
        temperature = low + (high - low) * pow(relative_entropy(list), o->dynatemp_exponent);
    }
    if (!(temperature > 0)) {
        filter_top_k(list, 1);
        return;
    }
    for (size_t i = 0; i < list->count; i++)
        list->items[i].logit = clamp_finite(list->items[i].logit / temperature);
}

/* Leaves only the likeliest end token, if one may be picked. */
static void end_text(sampler *chooser, const float *logits) {
    const tokenizer_info *vocab = tokenizer_describe(chooser->options.tok);
    token_id best = NO_TOKEN;
    for (size_t i = 0; i < vocab->end_token_count; i++) {
        token_id end = vocab->end_tokens[i];
        if (may_pick(chooser, end) && (best == NO_TOKEN || logits[end] > logits[best])) best = end;
    }
    if (best == NO_TOKEN) return;
    chooser->list.items[0] = (choice){0, best, 1};
    chooser->list.count = 1;
}

static void apply_step(sampler *chooser, sampler_step step, const float *logits) {
    const sampler_options *o = &chooser->options;
    shortlist *list = &chooser->list;
    switch (step) {
    case STEP_TOP_N_SIGMA:
        filter_top_n_sigma(list, o->top_n_sigma);
        break;
    case STEP_TOP_K:
        filter_top_k(list, (size_t)o->top_k);
        break;
    case STEP_TYPICAL:
        filter_typical(list, o->typical_p, chooser->spare_logits);
        break;
    case STEP_TOP_P:
        filter_top_p(list, o->top_p);
        break;
    case STEP_MIN_P:
        filter_min_p(list, o->min_p);
        break;
    case STEP_XTC:
        if (rng_unit(&chooser->random) < o->xtc_probability) filter_xtc(list, o->xtc_threshold);
        break;
    case STEP_TEMPERATURE:
        apply_temperature(chooser);
        break;
    case STEP_INFILL:
        if (!filter_infill(list, o->tok)) end_text(chooser, logits);
        break;
    default:
        apply_penalty(chooser, step);
    }
}

/* Whether the steps from `first` on only drop worse tokens, until one takes the best. */
static bool is_greedy(const sampler *chooser, size_t first) {
    const sampler_order *order = &chooser->steps;
    for (size_t i = first; i < order->count; i++) {
        sampler_step step = order->steps[i];
        if (step == STEP_TEMPERATURE)
            return chooser->options.temperature <= 0 && chooser->options.dynatemp_range <= 0;
        if (step != STEP_TOP_N_SIGMA && step != STEP_TOP_K && step != STEP_TOP_P &&
            step != STEP_MIN_P)
            break;
    }
    return false;
}

static bool takes_step(const sampler *chooser, size_t *next, sampler_step step) {
    bool takes = *next < chooser->steps.count && chooser->steps.steps[*next] == step;
    *next += takes;
    return takes;
}

/* Makes the list by the first steps, where those can spare a list of the whole vocabulary. */
static keel_status start_list(sampler *chooser, const float *logits, size_t *next,
                              keel_error *err) {
    const sampler_options *o = &chooser->options;
    *next = chooser->leading;
    if (is_greedy(chooser, *next)) {
        *next = chooser->steps.count;
        return gather(chooser, logits, 1, -FLT_MAX, err);
    }
    if (takes_step(chooser, next, STEP_TOP_K))
        return gather(chooser, logits, MIN((size_t)o->top_k, chooser->vocab_size), -FLT_MAX, err);
    double top_p = takes_step(chooser, next, STEP_TOP_P) ? o->top_p : 1;
    double min_p = takes_step(chooser, next, STEP_MIN_P) ? o->min_p : 0;
    return list_without_top_k(chooser, logits, top_p, min_p, err);
}

static void note_dry_penalty(void *chooser, token_id token, float penalty) {
    adjustment *item = adjustment_for(chooser, token);
    item->dry = MAX(item->dry, penalty);
}

static keel_status pick(sampler *chooser, const float *logits, token_id *token, keel_error *err) {
    size_t next;
    TRY(start_list(chooser, logits, &next, err));
    /* The draw takes a last temperature itself, at no loss of precision. */
    const sampler_order *order = &chooser->steps;
    bool scales = next < order->count && order->steps[order->count - 1] == STEP_TEMPERATURE &&
                  chooser->options.temperature > 0 && chooser->options.dynatemp_range <= 0;
    for (; next + scales < order->count; next++) apply_step(chooser, order->steps[next], logits);
    *token = draw(chooser, scales ? chooser->options.temperature : 1);
    return KEEL_OK;
}

keel_status sampler_sample_matching(sampler *chooser, grammar_matcher *matcher, const float *logits,
                                    token_id *token, keel_error *err) {
    chooser->list.allowed = (token_mask){0};
    chooser->has_picked = true;
    if (matcher) {
        TRY(grammar_matcher_mask(matcher, &chooser->list.allowed, err));
        if (!can_pick(chooser)) return grammar_matcher_give_up(matcher, err);
    }
    token_id forced = budget_next(&chooser->budget);
    if (may_pick(chooser, forced)) {
        *token = forced;
        return KEEL_OK;
    }
    if (!chooser->dry.window) return pick(chooser, logits, token, err);
    dry_find_penalties(&chooser->dry, note_dry_penalty, chooser);
    keel_status status = pick(chooser, logits, token, err);
    for (size_t i = chooser->adjustment_count; i-- > 0;) {
        chooser->adjustments[i].dry = 0;
        drop_if_idle(chooser, &chooser->adjustments[i]);
    }
    return status;
}
