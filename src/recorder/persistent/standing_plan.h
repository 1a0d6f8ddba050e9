// The config of `service -c`, checked and turned into one plan for each standing session.
#pragma once

#include "account/outcome.h"
#include "base/string_list.h"
#include "config/config_file.h"
#include "config/trace_config.h"
#include "ftrace/control/tracefs.h"
#include "standing.pb-c.h"

// All that is needed to run one standing session. A plan owns its members.
struct standing_plan {
	Pb__StandingSession *message; // the session's block, as the user wrote it
	char *directory;	      // where its files go
	// The encoded message and the directory. A reload leaves a session running if its old and
	// new plans have the same identity.
	struct buffer identity;
	struct trace_config config; // what the service is given
	struct failure flaw;	    // why a trial has shown that it cannot start; empty if none did
	uint64_t file_bytes;	    // for a continuous session: the size at which a file is cut
	bool compress;
	struct standing_plan *next;
};

// Makes a list of plans, and changes nothing on the system. `fs` may be NULL. A relative directory
// counts from the config's folder. Fails if the config is invalid, or if its sessions together need
// more memory in the service than `max_buffer_bytes`.
int standing_plans_create(struct standing_plan **out, const struct config_file *file,
			  const struct tracefs *fs, uint64_t max_buffer_bytes, struct failure *err);
// Fails if one of the outcomes leaves the session of no use.
int standing_plan_check_outcomes(const struct standing_plan *plan, const struct outcomes *outcomes,
				 struct failure *err);
// Destroys the list, and leaves NULL.
void standing_plans_destroy(struct standing_plan **plans);
