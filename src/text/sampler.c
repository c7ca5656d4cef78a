#include "text/sampler.h"

#include <float.h>
#include <math.h>

#include "base/alloc.h"
#include "base/random.h"
#include "text/shortlist.h"

/* The few tokens with a bias or a penalty are kept apart, so that the rest are read in place. */
typedef struct {
    token_id token;
    float bias;
    uint32_t count; /* among the tokens that the penalties see */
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
};

sampler_options sampler_defaults(void) {
    return (sampler_options){.temperature = 0.8f,
                             .top_k = 40,
                             .top_p = 0.95f,
                             .min_p = 0.05f,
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

static float clamp_finite(double value) {
    return (float)fmax(-FLT_MAX, fmin(value, FLT_MAX));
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
    if (!chooser->list.items || !chooser->adjustments || !chooser->adjustment_of ||
        !chooser->recent)
        return FAIL_MEMORY(err, "the sampler");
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
    if (options->repeat_penalty == 1 && options->frequency_penalty == 0 &&
        options->presence_penalty == 0)
        chooser->options.repeat_last_n = 0;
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
    mem_free(chooser);
}

void sampler_accept(sampler *chooser, token_id token) {
    int32_t window = chooser->options.repeat_last_n;
    if (window == 0 || !in_vocabulary(chooser, token)) return;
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
    for (size_t i = chooser->adjustment_count; i-- > 0;) {
        chooser->adjustments[i].count = 0;
        drop_if_idle(chooser, &chooser->adjustments[i]);
    }
}

static float adjusted_logit(const sampler *chooser, adjustment item, const float *logits) {
    const sampler_options *options = &chooser->options;
    if (item.bias == -INFINITY || !mask_has(chooser->list.allowed, (size_t)item.token))
        return -INFINITY;
    double logit = (double)logits[item.token] + item.bias;
    if (item.count) {
        logit = logit > 0 ? logit / options->repeat_penalty : logit * options->repeat_penalty;
        logit -= (double)item.count * options->frequency_penalty + options->presence_penalty;
    }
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

static float best_logit(const shortlist *list) {
    float best = -FLT_MAX;
    for (size_t i = 0; i < list->count; i++) best = MAX(best, list->items[i].logit);
    return best;
}

/* Sets each weight to exp(logit - best), and returns their sum. */
static double weigh(shortlist *list, float best) {
    double total = 0;
    for (size_t i = 0; i < list->count; i++)
        total += list->items[i].weight = expf(list->items[i].logit - best);
    return total;
}

static float floor_for(float best, double least_weight) {
    return clamp_finite(best + log(least_weight));
}

static keel_status list_with_top_k(sampler *chooser, const float *logits, keel_error *err) {
    shortlist *list = &chooser->list;
    TRY(gather(chooser, logits, (size_t)chooser->options.top_k, -FLT_MAX, err));
    float best = best_logit(list), floor = floor_for(best, chooser->options.min_p);
    if (chooser->options.top_p < 1)
        shortlist_keep(list, chooser->options.top_p * weigh(list, best));
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].logit >= floor) list->items[kept++] = list->items[i];
    list->count = kept;
    return KEEL_OK;
}

/* Top-p needs every token's weight, but only those that might stay are listed. */
static keel_status list_without_top_k(sampler *chooser, const float *logits, keel_error *err) {
    size_t size = chooser->vocab_size;
    double top_p = chooser->options.top_p, min_p = chooser->options.min_p;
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
static token_id draw(sampler *chooser) {
    const shortlist *list = &chooser->list;
    uint64_t key = rng_next(&chooser->random);
    double best = best_logit(list), scale = 1.0 / chooser->options.temperature;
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

keel_status sampler_sample_matching(sampler *chooser, grammar_matcher *matcher, const float *logits,
                                    token_id *token, keel_error *err) {
    const sampler_options *options = &chooser->options;
    chooser->list.allowed = (token_mask){0};
    if (matcher) {
        TRY(grammar_matcher_mask(matcher, &chooser->list.allowed, err));
        if (!can_pick(chooser)) return grammar_matcher_give_up(matcher, err);
    }
    if (options->temperature <= 0) {
        TRY(gather(chooser, logits, 1, -FLT_MAX, err));
        *token = chooser->list.items[0].token;
        return KEEL_OK;
    }
    bool has_top_k = options->top_k > 0 && (size_t)options->top_k < chooser->vocab_size;
    TRY((has_top_k ? list_with_top_k : list_without_top_k)(chooser, logits, err));
    *token = draw(chooser);
    return KEEL_OK;
}
