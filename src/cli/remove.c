#include "cli/console.h"
#include "cli/parse.h"
#include "hub/stored.h"

static keel_status remove_all(const cli_options *options, const stored_list *list,
                              keel_error *err) {
    const stored_model *found[MAX_COMMAND_OPERANDS];
    size_t count = 0;
    /* A mistake in any name leaves every model. */
    for (size_t i = 0; i < options->operand_count; i++) {
        const stored_model *m = stored_find(list, options->operands[i]);
        if (!m)
            return FAIL(err, KEEL_ERROR_IO, "give a whole name from `keel list`",
                        "no single model is named '%s'", options->operands[i]);
        TRY(stored_check_removable(m, err));
        bool is_new = true;
        for (size_t j = 0; j < count; j++) is_new &= found[j] != m;
        if (is_new) found[count++] = m;
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t freed = 0;
        TRY(stored_remove(found[i], &freed, err));
        log_line(LOG_INFO, "deleted %s, which freed %s", found[i]->name, format_size(freed).text);
    }
    return KEEL_OK;
}

keel_status remove_main(const cli_options *options, keel_error *err) {
    if (!options->operand_count)
        return FAIL_USAGE(err, "give a name from `keel list`", "no model is given");
    stored_list list = {0};
    keel_status status = stored_list_all(&list, err);
    if (status == KEEL_OK) status = remove_all(options, &list, err);
    stored_list_free(&list);
    return status;
}
