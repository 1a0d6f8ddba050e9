// Gives a probe the arguments that its definition asks for.
#pragma once

#include "probe/definition.h"
#include "probe/sdt.h"
#include "symbols/debug_sites.h"

// One probe of a definition. All of it is borrowed.
struct probe_context {
	struct target *target;
	const struct definition *definition;
	const struct site *site;
	const struct marker_operands *operands; // NULL unless the site is an SDT marker
	Pb__Probe *probe;
	struct strings *notices;
};

// Parameters are gone when a function returns. A definition with %return that asks for some gets a
// second probe, at the entry, which reads those arguments and no others.
bool argument_is_read_at_entry(const struct argument_definition *argument);

// A marker also gets each of its own operands that the definition does not mention, as arg1, arg2
// and so on. One that a probe cannot read is left out, with a notice.
int arguments_add(const struct probe_context *context, struct failure *err);
