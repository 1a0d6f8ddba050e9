// A table of kernel symbols in a file, from which it is used in place. The file is for the same
// machine, and is trusted.
#pragma once

#include "base/span.h"
#include "symbols/kallsyms.h"

int kallsyms_save(const struct kallsyms *symbols, struct span key, int fd); // 0 or a negative errno
// NULL unless the file is whole, and was saved with that key.
struct kallsyms *kallsyms_map_saved(int fd, struct span key);
