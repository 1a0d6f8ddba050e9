// Writes events as a CTF 1.8 trace, with LTTng's names and values for the kernel's.
#pragma once

#include "reader/reader.h"

struct ctf_export;

int ctf_export_create(struct ctf_export **out, const char *path, struct failure *err);
void ctf_export_destroy(struct ctf_export *export); // accepts NULL

struct event_consumer *ctf_export_consumer(struct ctf_export *export);

// Only this gives the folder its name. It marks the conversion if events had to be left out.
int ctf_export_commit(struct ctf_export *export, const struct trace_facts *facts,
		      struct conversion *conversion, struct failure *err);
