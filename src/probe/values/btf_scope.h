// The parameters and the result of a kernel's function, by BTF. BTF does not say where they are, so
// they can be read only at the function's entry, where the calling convention does.
#pragma once

#include "probe/target.h"
#include "probe/values/scope.h"
#include "symbols/debug_sites.h"

// Fills an empty scope. Fails, with the reason, if BTF does not describe the site for certain.
int btf_scope_read(struct target *target, const struct site *site, struct variable_scope *scope,
		   struct failure *err);
