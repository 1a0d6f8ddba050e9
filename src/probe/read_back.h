// The probes that the kernel has, whoever made them, in the grammar of definitions.
#pragma once

#include "ftrace/control/tracefs.h"

// Its texts last for the visit.
struct existing_probe {
	const char *event;	     // GROUP/NAME
	const char *definition;	     // GROUP:NAME=LOCATION ARGUMENTS
	const char *binary, *module; // each may be NULL
	const char *line;	     // as the kernel lists it
};

void read_back_probes(const struct tracefs *top,
		      void (*visit)(void *context, const struct existing_probe *probe),
		      void *context);
// The same for the text of uprobe_events or kprobe_events. It opens the binaries that are named.
void read_back_list(const char *list, bool is_user,
		    void (*visit)(void *context, const struct existing_probe *probe),
		    void *context);
