// Lists the probes that the kernel has, whoever made them, and turns each back into a definition.
#pragma once

#include "ftrace/control/tracefs.h"

// The texts are valid only during the visit.
struct existing_probe {
	const char *event;	     // GROUP/NAME
	const char *definition;	     // GROUP:NAME=LOCATION ARGUMENTS
	const char *binary, *module; // each may be NULL
	const char *line;	     // as the kernel lists it
};

void read_back_probes(const struct tracefs *top,
		      void (*visit)(void *context, const struct existing_probe *probe),
		      void *context);
// The same for the text of uprobe_events, or if `is_user` is false, of kprobe_events. It opens the
// binaries that the text names.
void read_back_list(const char *list, bool is_user,
		    void (*visit)(void *context, const struct existing_probe *probe),
		    void *context);
