// The config of `service -c`, checked and turned into one plan for each standing session.
#pragma once

#include "base/string_list.h"
#include "config/config_file.h"
#include "config/trace_config.h"
#include "ftrace/control/tracefs.h"
#include "standing.pb-c.h"

struct standing_plan {
	Pb__StandingSession *message;
	char *directory;
	struct buffer identity; // equal for two plans if a reload need not restart the session
	struct trace_config config;
	struct strings instances; // of ftrace; "" is the top level
	uint64_t file_bytes;
	bool compress;
	struct standing_plan *next;
};

// Makes a list of plans, and changes nothing. `fs` may be NULL. A relative directory counts from
// the config's folder.
int standing_plans_create(struct standing_plan **out, const struct config_file *file,
			  const struct tracefs *fs, uint64_t max_buffer_bytes, struct failure *err);
// Destroys the list, and leaves NULL.
void standing_plans_destroy(struct standing_plan **plans);
