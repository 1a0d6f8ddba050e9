// traceferry's own settings for a data source (protos/options.proto).
//
// The settings travel as text, in the legacy_config field of a DataSourceConfig. Code that changes
// them parses that text, changes the struct, and prints the result; it never edits the text.
// Every Pb__Options that comes from here owns all its parts, and is freed with message_free.
#pragma once

#include <stdbool.h>

#include "base/failure.h"
#include "base/span.h"
#include "options.pb-c.h"

enum {
	OPTIONS_FORMAT_VERSION = 1,
	OPTIONS_MAX_PATTERNS = 256,
};

#define PROBES_ARE_ABSENT "this build has no probes: configure it with -Dprobes=enabled"

// Parses a legacy_config, which may be NULL, and checks it against the limits above. The message of
// a syntax error gives the line and the column in `text`.
int options_parse(const char *text, Pb__Options **out, struct failure *err);
// The same for the legacy_config in an encoded DataSourceConfig.
int options_parse_source(struct span data_source_config, Pb__Options **out, struct failure *err);

// Appends the text for a legacy_config.
void options_print(const Pb__Options *options, struct buffer *out);

// Gives options with no field set.
Pb__Options *options_create(void);
// True if no field is set. Accepts NULL.
bool options_are_empty(const Pb__Options *options);

// True if they have probes other than markers.
static inline bool options_define_probes(const Pb__Options *options)
{
	return options->n_probe || options->n_resolved_probe || options->n_saved_probes;
}

// Replaces *options with their protobuf merge with `additions`: lists are joined, and a single
// value in `additions` wins. The limits are left to whoever parses the printed result. After a
// failure, *options is NULL.
int options_merge(Pb__Options **options, const Pb__Options *additions, struct failure *err);
