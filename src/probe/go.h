// What is particular to the functions of Go, whose runtime moves stacks and has its own way to pass
// arguments.
#pragma once

#include "probe/target.h"

// Fails, with the reason, unless the function takes its arguments and its goroutine in the
// registers that struct probe_machine lists.
int go_check_convention(const struct target *target, const struct symbol *function,
			struct failure *err);

// The first address that each call passes only once. A function first checks that its stack has
// room, and if not, grows the stack and starts again.
uint64_t go_after_stack_check(const struct target *target, const struct symbol *function);
