// Chooses the instances that a session records in. This changes nothing.
#pragma once

#include <stdbool.h>

#include "data_source.pb-c.h"
#include "ftrace/control/tracefs.h"

// How the markers that programs write to the top level reach a session in another instance.
enum marker_route {
	MARKERS_DIRECT,	  // it wants none, or takes those that are written to its own instance
	MARKERS_COPIED,	  // the kernel copies them, which it can from Linux 6.16
	MARKERS_FROM_TOP, // the session reads the top level too
};

struct placement {
	const char *name; // borrowed from the config; empty for the top level and for a new name
	bool is_new;	  // the instance is made for the session, unless one has that name
	bool wants_markers;
	enum marker_route marker_route;
};

// `own_instance` is the option of that name.
struct placement placement_choose(const struct tracefs *top, const Pb__FtraceConfig *config,
				  bool own_instance);
// The name of the existing instance whose buffer the session would clear, or NULL for none.
const char *placement_cleared_instance(const struct placement *placement,
				       const Pb__FtraceConfig *config);
