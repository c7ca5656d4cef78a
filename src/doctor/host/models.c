#include "doctor/host/models.h"

#include <ctype.h>

#include "doctor/scan.h"

/* `names` has '|' between them. Each must start at a word's start, and end at a word's end unless
 * it ends in '*'. The first row that matches wins. */
typedef struct {
    const char *names;
    int value;
} model_row;

/* By the chip that pci.ids gives each name, in it or in the list of NVIDIA's kernel module. */
static const model_row nvidia_models[] = {
    {"Ada|L4|L2|L20|L40*|RTX 3050 A", 89},
    {"Quadro RTX|TITAN RTX", 75},
    {"RTX A*|RTX 30*|RTX 2050|A2|A10|A10G|A10M|A16|A40|MX570|CMP 70HX|CMP 90HX", 86},
    {"GB10|N1X", 121},
    {"RTX PRO|RTX 505*|RTX 506*|RTX 507*|RTX 508*|RTX 509*|RTX 6000D", 120},
    {"RTX 405*|RTX 406*|RTX 407*|RTX 408*|RTX 409*", 89},
    {"RTX 206*|RTX 207*|RTX 208*|GTX 16*|MX450|MX550|CMP 30HX|CMP 40HX|CMP 50HX", 75},
    {"T4|T4G|T10|T40|T400*|T500|T550|T600|T1000|T1200|T2000", 75},
    {"B300|GB300", 103},
    {"B100|B200|GB200", 100},
    {"H20|H100*|H200|H800*|GH200", 90},
    {"A30|A30X|A100|A100X|A800|AX800|CMP 170HX", 80},
    {"V100|V100S|TITAN V|GV100|CMP 100-2*", 70},
    {"P100|GP100|CMP 100-100", 60},
    {"GTX 10*|GT 1010|GT 1030|TITAN Xp|Pascal|P4|P6|P40|P102|P104|P106|Quadro P*", 61},
    {"MX150|MX230|MX250|MX330|MX350", 61},
    {"GTX 750 v2", 52},
    {"GTX 745|GTX 750|GTX 850M|GTX 950M|GTX 960M|830M|840M|845M|930M*|940M*|MX110|MX130", 50},
    {"M10|K620|K1200|K2200*|M520|M600M|M620|M1000M|M1200|M2000M|NVS 810", 50},
    {"GTX 9*|GTX TITAN X|M4|M6|M40|M60|M2000|M2200|M4000|M5000|M5500|M6000", 52},
    {"K80", 37},
};

/* By the PCI id that libdrm's amdgpu.ids gives each name, and that id's chip in libhsakmt's
 * topology.c or pci.ids. The values are as the kernel's gfx_target_version. */
static const model_row amd_models[] = {
    {"RX 6600*|RX 6650*|RX 6700S|RX 6800S|RX 6750 GRE 10GB|W6600*", 100302},
    {"RX 6700*|RX 6750*|RX 6800M|RX 6850M", 100301},
    {"RX 6800|RX 6900|RX 6950|W6800|V620", 100300},
    {"RX 6300*|RX 6400|RX 6450M|RX 6500*|RX 6550M|W6300*|W6400|W6500M", 100304},
    {"Custom GPU 0405", 100303},
    {"660M|680M", 100305},
    {"610M", 100306},
    {"RX 7300|RX 7400|RX 7600*|RX 7650|RX 7700S|W7400|W7500|W7600", 110002},
    {"RX 7700|RX 7800*|W7700|V710", 110001},
    {"RX 7900*|W7800|W7900*", 110000},
    {"740M|760M|780M", 110003},
    {"880M|890M", 110500},
    {"8040S|8050S|8060S", 110501},
    {"RX 9060", 120000},
    {"RX 9070|R9700", 120001},
    {"RX 5600*|RX 5700*|W5700", 100100},
    {"Pro 5600M|V520|V540", 100101},
    {"RX 5300*|RX 5500*|W5500*", 100102},
    {"MI350X|MI355X", 90500},
    {"MI300*|MI308X|MI325X", 90402},
    {"MI210|MI250*", 90010},
    {"MI100", 90008},
    {"Radeon VII|Pro VII|MI50|MI60", 90006},
    {"RX Vega 56|RX Vega 64|MI25|WX 8200|WX 9100|V340*", 90000},
    {"RX 460|RX 470|RX 480|RX 550|RX 560|RX 570|RX 580|RX 590", 80003},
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
