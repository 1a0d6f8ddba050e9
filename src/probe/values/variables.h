// Turns the variables at a site into the kernel's fetch arguments. They come from the target's
// DWARF, or for a kernel without that, from its BTF.
#pragma once

#include "options.pb-c.h"
#include "probe/definition.h"
#include "probe/target.h"
#include "symbols/debug_sites.h"

// Adds to the probe what a C expression, $params, $vars or $retval stands for at the site. A
// variable or member that must be left out gets a notice. Returns -ENOENT if nothing describes the
// site, or if $retval is better read as the bare register.
int variables_add_argument(struct target *target, const struct site *site,
			   const struct argument_definition *argument, Pb__Probe *probe,
			   struct strings *notices, struct failure *err);
// Appends "NAME\tTYPE" for each variable that can be read at the site.
int variables_list(struct target *target, const struct site *site, struct strings *out,
		   struct failure *err);
