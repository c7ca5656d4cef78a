#include "os/c_locale.h"

#include <locale.h>

saved_locale c_locale_enter(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return (saved_locale){plain ? uselocale(plain) : NULL, plain};
}

void c_locale_leave(saved_locale saved) {
    if (!saved.plain) return;
    uselocale(saved.before);
    freelocale(saved.plain);
}
