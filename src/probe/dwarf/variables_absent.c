// Stands in for variables.c in a build without libdw. No target has DWARF there, so these functions
// are never called.
#include "probe/dwarf/variables.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

int variables_add_argument(struct target *target, const struct site *site,
			   const struct argument_definition *argument, Pb__Probe *probe,
			   struct strings *notices, struct failure *err)
{
	return -ENOSYS;
}

void variables_list(struct target *target, const struct site *site, struct strings *out)
{
}
// NOLINTEND(misc-unused-parameters)
