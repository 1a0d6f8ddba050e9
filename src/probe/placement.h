// Makes a probe for a site: where the kernel is to put it, its title, and its group and event.
#pragma once

#include "probe/definition.h"
#include "probe/probe.h"
#include "probe/target.h"
#include "symbols/debug_sites.h"

// Appends a probe without arguments, whose event name is unique in the list. Returns NULL if the
// list is full, or if the kernel has no way to name the site. The list may then end with a
// half-made probe, which the caller removes with probes_truncate.
Pb__Probe *probe_place(const struct target *target, const struct definition *definition,
		       const struct site *site, bool on_return, Pb__Probes *probes,
		       struct failure *err);
// For a probe whose offsets come from the running kernel's symbols or BTF: gives it the build id of
// that kernel or module.
void probe_tie_to_running_kernel(const struct target *target, const struct site *site,
				 Pb__Probe *probe);
