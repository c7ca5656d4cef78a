#include "doctor/host/models.h"

#include <ctype.h>

#include "doctor/scan.h"

/* `names` has '|' between them. Each must start at a word's start, and end at a word's end unless
 * it ends in '*'. The first row that matches wins. */
typedef struct {
    const char *names;
    int value;
} model_row;

static const model_row nvidia_models[] = {
    {"Ada|L4|L2|L20|L40|L40S", 89},
    {"Quadro RTX|TITAN RTX", 75},
    {"RTX A*|RTX 30*|RTX 2050|A2|A10|A10G|A16|A40", 86},
    {"GB10", 121},
    {"RTX PRO|RTX 505*|RTX 506*|RTX 507*|RTX 508*|RTX 509*", 120},
    {"RTX 405*|RTX 406*|RTX 407*|RTX 408*|RTX 409*", 89},
    {"RTX 206*|RTX 207*|RTX 208*|GTX 16*|T4|T4G|T400|T600|T1000|T1200|T2000|MX450|MX550", 75},
    {"B300|GB300", 103},
    {"B100|B200|GB200", 100},
    {"H20|H100|H200|H800|GH200", 90},
    {"A30|A100|A800", 80},
    {"V100|V100S|TITAN V|GV100", 70},
    {"P100|GP100", 60},
    {"GTX 10*|GT 1030|TITAN Xp|Pascal|P4|P40|Quadro P*|MX150|MX250|MX350", 61},
    {"GTX 750|GTX 950M|GTX 960M|M10", 50},
    {"GTX 9*|GTX TITAN X|M4|M40|M60", 52},
    {"K80", 37},
};

/* The values are as the kernel's gfx_target_version. */
static const model_row amd_models[] = {
    {"RX 6600*|RX 6650*|RX 6700S|RX 6800S|W6600", 100302},
    {"RX 6700*|RX 6750*|RX 6800M|RX 6850M", 100301},
    {"RX 6800|RX 6900|RX 6950|W6800|V620", 100300},
    {"RX 6400|RX 6500*", 100304},
    {"660M|680M", 100305},
    {"RX 7600*|RX 7700S", 110002},
    {"RX 7700|RX 7800*|W7700", 110001},
    {"RX 7900*|W7800|W7900", 110000},
    {"740M|760M|780M", 110003},
    {"880M|890M", 110500},
    {"8050S|8060S", 110501},
    {"RX 9060", 120000},
    {"RX 9070|R9700", 120001},
    {"RX 5600*|RX 5700*", 100100},
    {"RX 5500*", 100102},
    {"Radeon VII|MI50|MI60", 90006},
    {"RX Vega 56|RX Vega 64|MI25", 90000},
    {"RX 470|RX 480|RX 570|RX 580|RX 590", 80003},
};

static bool is_word_byte(slice text, size_t at) {
    return at < text.size && isalnum((unsigned char)text.data[at]);
}

static bool has_name(slice model, slice name) {
    bool is_open = slice_ends_with(name, slice_of("*"));
    name.size -= is_open;
    for (size_t at = 0; at < model.size; at++)
        if (slice_starts_with(slice_from(model, at), name) &&
            !(at && is_word_byte(model, at - 1)) &&
            (is_open || !is_word_byte(model, at + name.size)))
            return true;
    return false;
}

static int look_up(const model_row *rows, size_t count, slice model) {
    for (size_t i = 0; i < count; i++)
        for (slice rest = slice_of(rows[i].names), name; take_part(&rest, '|', &name);)
            if (has_name(model, name)) return rows[i].value;
    return 0;
}

int nvidia_capability_of(slice model) {
    return look_up(nvidia_models, COUNT_OF(nvidia_models), model);
}

gfx_version amd_chip_of(slice model) {
    /* A name such as "RX 6700/6700 XT/6800M" comes from a PCI id, which several chips may share. */
    int value = slice_has(model, "/") ? 0 : look_up(amd_models, COUNT_OF(amd_models), model);
    return (gfx_version){value / 10000, value / 100 % 100, value % 100};
}

int nvidia_driver_for_cuda(int release) {
    return release < 11 ? 0 : release == 11 ? 450 : release == 12 ? 525 : release == 13 ? 580 : 600;
}

int nvidia_driver_for_ptx(int version) {
    static const short series[][2] = {
        {70, 450}, {71, 455}, {72, 460}, {73, 465}, {74, 470}, {75, 495}, {76, 510}, {77, 515},
        {78, 520}, {80, 525}, {81, 530}, {82, 535}, {83, 545}, {84, 550}, {85, 555}, {86, 565},
        {87, 570}, {88, 575}, {90, 580}, {91, 590}, {92, 595}, {93, 600}};
    int needed = 0;
    for (size_t i = 0; i < COUNT_OF(series) && series[i][0] <= version; i++) needed = series[i][1];
    return needed;
}

/* Versions of PTX are those of CUDA less 4.0, but CUDA 12.6 had none of its own. */
int nvidia_driver_with_cuda(int version) {
    return nvidia_driver_for_ptx(version - 40 - (version >= 126 && version < 130));
}
