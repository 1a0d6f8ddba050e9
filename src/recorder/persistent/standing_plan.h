// One session of a standing config, checked and turned into all that is needed to run it.
#pragma once

#include "account/outcome.h"
#include "base/string_list.h"
#include "config/trace_config.h"
#include "ftrace/control/tracefs.h"
#include "standing.pb-c.h"

enum {
	PLAN_MIN_QUOTA_KB = 256
};
#define PLAN_MAX_KB (UINT64_C(1) << 40)

// A plan owns its members, and is shared by a config and by the session that runs it.
struct standing_plan {
	unsigned users;		      // its reference count
	Pb__StandingSession *message; // the session's block, as the user wrote it
	char *file;		      // that has the block
	char *directory;	      // where the traces go
	// All that decides what is recorded. A reload leaves a session recording if this stays.
	struct buffer recorded;
	struct trace_config config; // what the service is given
	// The ftrace instance that outlasts a reset, or NULL, and its DataSourceConfig in `config`.
	char *persistent_instance;
	struct span persistent_source;
	struct buffer labels;	     // fields of an Identity
	uint64_t quota_bytes;	     // its quota_kb, or less if the directory's demands that
	uint64_t service_bytes;	     // its buffers, and a flight recorder's snapshot of them
	uint64_t kernel_bytes;	     // its ring buffers in the kernel
	struct failure flaw;	     // why it cannot start, as far as that is known; empty if not
	struct failure trigger_flaw; // likewise, why a trigger that is not optional cannot fire
	bool lacks_folder;	     // the directory could not be used when the config was loaded
	struct compression compression;
};

// All is borrowed.
struct plan_context {
	const char *file, *directory;
	const Pb__ServiceConfig *settings;
	const struct tracefs *fs; // may be NULL
	uint64_t memory_kb;	  // the default sizes go by this; 0 for the system's memory
};

// Changes nothing on the system. Fails if the block is invalid.
int standing_plan_create(struct standing_plan **out, const Pb__StandingSession *session,
			 const struct plan_context *context, struct failure *err);
struct standing_plan *standing_plan_share(struct standing_plan *plan);
// Drops a reference, and leaves NULL. Accepts a NULL plan.
void standing_plan_release(struct standing_plan **plan);

// For a continuous session: the size at which a file is cut.
uint64_t standing_plan_file_bytes(const struct standing_plan *plan);
// True if the outcome only says that an optional event is not here.
bool standing_plan_excuses(const struct standing_plan *plan, const struct outcomes *all,
			   const struct outcome *outcome);
// Fails if one of the outcomes leaves the session of no use.
int standing_plan_check_outcomes(const struct standing_plan *plan, const struct outcomes *outcomes,
				 struct failure *err);
// Fails if a list of labels breaks the limits.
int standing_plan_check_labels(Pb__ConfigLabel *const *labels, size_t count, struct failure *err);
