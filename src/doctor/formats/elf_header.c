#include "doctor/formats/binary.h"

enum { CLASS_AT = 4, MACHINE_AT = 18, MACHINE_CUDA = 190, MACHINE_AMDGPU = 224 };

bool is_elf(slice bytes) {
    return slice_starts_with(bytes, slice_of("\177ELF"));
}

unsigned elf_machine(slice bytes) {
    return (unsigned)(little_endian(bytes, CLASS_AT, 1) << 16 |
                      little_endian(bytes, MACHINE_AT, 2));
}

bool is_code_object(slice bytes) {
    unsigned processor = elf_machine(bytes) & 0xffff;
    return is_elf(bytes) && (processor == MACHINE_CUDA || processor == MACHINE_AMDGPU);
}
