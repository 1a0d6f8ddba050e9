// Writes the events of any trace as a CTF 1.8 trace. Kernel events get LTTng's names and values,
// which Trace Compass expects.
#pragma once

#include "reader/reader.h"

struct ctf_export;

// Fails if the folder cannot be created, or may not be replaced: see convert/ctf/folder.h.
int ctf_export_create(struct ctf_export **out, const char *path, struct failure *err);
void ctf_export_destroy(struct ctf_export *export); // accepts NULL

// The consumer belongs to the export. It refuses events after a write has failed.
struct event_consumer *ctf_export_consumer(struct ctf_export *export);

// Finishes the trace, which must have had an event, and only then gives the folder its name. Marks
// the conversion as damaged if events had to be left out.
int ctf_export_commit(struct ctf_export *export, struct conversion *conversion,
		      struct failure *err);
