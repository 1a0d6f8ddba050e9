// Reads BTF, in which a kernel describes its functions and types. Any bytes are safe input.
//
// libbpf would do this too, but with libelf it is half as large as the whole program on a board.
#pragma once

#include "symbols/symbol_table.h"
#include "symbols/type.h"

#define BTF_FOLDER "/sys/kernel/btf"

struct btf;

// `path` is a file of BTF alone, or an ELF file with a section .BTF. A module's BTF continues that
// of its kernel, which is then `base` and is borrowed; otherwise `base` is NULL.
int btf_open(struct btf **out, const char *path, struct btf *base, struct failure *err);
void btf_close(struct btf *btf); // accepts NULL

// Returns how many functions have the name, and gives the type of one of them. Its members are the
// parameters, and its inner type is the result.
size_t btf_find_function(struct btf *btf, const char *name, struct type *out);
// Appends a symbol without an address for each function. The names live as long as `btf`.
void btf_add_symbols(const struct btf *btf, struct symbols *symbols);

unsigned btf_word_size(const struct btf *btf);
bool btf_is_big_endian(const struct btf *btf);
