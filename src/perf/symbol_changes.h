// Notices when the kernel makes or drops code that is no module's, such as a BPF program. This
// needs Linux 5.1, and costs nothing while nothing changes.
#pragma once

#include <stdbool.h>

struct symbol_changes;

// NULL if the kernel refuses.
struct symbol_changes *symbol_changes_create(void);
void symbol_changes_destroy(struct symbol_changes *changes); // accepts NULL

// True if anything has changed since the last call, or since the creation. Makes no system call.
bool symbol_changes_take(struct symbol_changes *changes);
