// The config of `service -c`: any number of files, joined into settings for the device and a plan
// for each session.
//
// Each file has its own owner, so one that is invalid is left out, or at a reload stays as it was.
// Only the main file, which is the first unless that is in a folder, has to be valid: the others
// count on its limits.
#pragma once

#include "config/config_file.h"
#include "recorder/persistent/standing_plan.h"

struct plan_file {
	char *path;
	struct buffer text;
	struct failure error;	   // why the file, as it is on the disk, is not in force; or empty
	Pb__ServiceConfig *config; // of `text`; NULL if the file is left out
	bool is_left_out;
	bool has_old_text; // `text` is the one in force, in place of that on the disk
};

// A zeroed struct is empty.
struct plan_set {
	struct plan_file *files;
	size_t file_count;
	bool has_main_file, has_folder;
	struct strings skipped; // the paths of a folder's other entries

	// From plan_set_build.
	Pb__ServiceConfig *settings; // those of all files, without the sessions
	struct standing_plan **plans;
	size_t plan_count;
	uint64_t memory_limit_bytes;	      // 0 if none was set
	uint64_t service_bytes, kernel_bytes; // that the plans need
	uint64_t service_limit_bytes;	      // what is left for the service's buffers
	uint64_t loaded_unix_ms;
	struct strings problems; // what has not taken effect, and why; the set's users add to it
};

struct plan_set_options {
	const struct tracefs *fs;  // may be NULL
	uint64_t max_buffer_bytes; // of the service
	bool is_limit_given;	   // by the user, so that it counts the kernel's buffers too
	bool refuses_probes;
	const struct plan_set *old; // only the texts in force are used; may be NULL
};

void plan_set_deinit(struct plan_set *set); // leaves it empty

// Adds a file, or a folder's *.cfg and *.conf by their names. A folder that is named with a slash
// at the end may be missing.
void plan_set_add_path(struct plan_set *set, const char *path);
// Adds a file that has been read, and takes its content.
void plan_set_add_file(struct plan_set *set, struct config_file *file);
// Changes nothing on the system. Fails if the main file is invalid, or if every file is.
int plan_set_build(struct plan_set *set, const struct plan_set_options *options,
		   struct failure *err);

// NULL if no session has that name.
struct standing_plan **plan_set_find(const struct plan_set *set, const char *name);
