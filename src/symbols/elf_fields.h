// Reads the members of ELF's structures, in the class and byte order of a variable named `elf`.
#pragma once

#include <stddef.h>

#include "base/bytes.h"

#define ELF_SIZE(kind) (elf->is_64 ? sizeof(Elf64_##kind) : sizeof(Elf32_##kind))
#define ELF_MEMBER(bytes, type, member) \
	load_uint((bytes) + offsetof(type, member), sizeof(((type *)0)->member), elf->big_endian)
#define ELF_GET(bytes, kind, member)                          \
	(elf->is_64 ? ELF_MEMBER(bytes, Elf64_##kind, member) \
		    : ELF_MEMBER(bytes, Elf32_##kind, member))
