// Keeps the kernel's symbols in a file beside the journals, since the kernel takes much longer to
// list them than all else in a session's start. Only root has a cache. Failures are silent.
#pragma once

#include "base/buffer.h"
#include "symbols/kallsyms_saved.h"

// Appends what tells this state of the kernel from any other, given that of its modules. The key
// stays empty if there is to be no cache.
void symbol_cache_make_key(uint64_t newest_module, uint64_t module_count, struct buffer *key);
struct kallsyms *symbol_cache_load(struct span key); // NULL if there is none with that key
// A producer and its samplers start together, and one of them can read the kernel's list for all.
// Returns a descriptor that holds the lock until the caller closes it. If another process has the
// lock, this waits for it and returns -1, as it does if there is to be no cache.
int symbol_cache_lock_or_wait(struct span key);
void symbol_cache_store(struct span key, const struct kallsyms *symbols); // needs the lock
void symbol_cache_remove(void);
