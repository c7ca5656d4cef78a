/* What is given to -hf. */
#include "hub/address.h"

#include "fuzz/support/fuzz.h"

void fuzz_one(slice input) {
    strbuf text = {0};
    strbuf_append(&text, input.data, input.size);
    hub_address address;
    if (passed(address_parse(strbuf_string(&text), "http://mirror/", &address, &last_error))) {
        size_t size = strlen(address.path);
        if (size && address.path[size - 1] == '/') address.path[size - 1] = '\0';
        MUST(!size || is_safe_path(address.path));
        MUST(is_safe_path(address.owner) && is_safe_path(address.name));
        MUST(is_safe_path(address.revision));
    }
    strbuf_free(&text);
}
