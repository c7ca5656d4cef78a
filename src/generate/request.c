#include "generate/request.h"

#include "os/clock.h"
#include "text/utf8.h"

keel_status request_add_stop(completion_request *request, slice stop, keel_error *err) {
    if (!stop.size) return KEEL_OK;
    if (request->stop_count == MAX_STOPS)
        return FAIL(err, KEEL_ERROR_LIMIT, "give fewer", "there are more than %d stop strings",
                    MAX_STOPS);
    if (stop.size > MAX_STOP_SIZE)
        return FAIL(err, KEEL_ERROR_LIMIT, "give only its start",
                    "a stop string has %zu bytes, past the limit of %d", stop.size, MAX_STOP_SIZE);
    /* It could match inside a character, and the text would end there. */
    if (utf8_valid_size(stop) < stop.size)
        return FAIL(err, KEEL_ERROR_FORMAT, "give whole characters", "a stop string is not UTF-8");
    request->stops[request->stop_count++] = stop;
    return KEEL_OK;
}

uint64_t choose_seed(int64_t wanted) {
    /* llama.cpp keeps its seed in 32 bits, where -1 is UINT32_MAX. */
    return wanted == -1 || wanted == UINT32_MAX ? fresh_bits() % UINT32_MAX : (uint64_t)wanted;
}
