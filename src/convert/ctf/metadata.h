// Writes the metadata of our CTF: the text that describes the layout of convert/ctf/encoding.h to a
// reader. Any names are safe input; they are escaped, shortened and made unique as CTF requires.
#pragma once

#include "convert/ctf/encoding.h"
#include "reader/facts.h"

// Appends all that comes before the event classes.
void ctf_declare_trace(struct buffer *metadata, const struct machine *machine, bool is_kernel);

// Appends one event class. The fields must have been through ctf_measure.
void ctf_declare_event(struct buffer *metadata, const char *name, unsigned id,
		       unsigned stream_class, struct ctf_fields fields);
