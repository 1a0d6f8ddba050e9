// Switches on the kernel's function_graph tracer, until control_deinit.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "ftrace/control/control.h"

struct function_graph {
	char *const *filters, *const *roots; // function names or globs
	size_t filter_count, root_count;
	uint32_t max_depth; // 0 for no limit
};

// Patterns that are refused are added to `problems`. If all the filters or all the roots are, the
// call fails rather than trace every function. Filters of later calls add to the first's.
int function_graph_enable(struct control *control, const struct function_graph *graph,
			  struct outcomes *problems, struct failure *err);
