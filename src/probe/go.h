// What is particular to the functions of Go, whose runtime moves stacks and has its own way to pass
// arguments.
#pragma once

#include "probe/target.h"

// Fails, with the reason, unless the function takes its arguments and its goroutine in the
// registers that struct probe_machine lists.
int go_check_convention(const struct target *target, const struct symbol *function,
			struct failure *err);

// Where a call begins for good. A function first checks that its stack has room, and if not, grows
// that and starts again.
uint64_t go_after_stack_check(const struct target *target, const struct symbol *function);
