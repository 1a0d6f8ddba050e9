// The options -x, -k and -m, by which `probe` and `record` say what a definition is about, and the
// list of definitions that a command line makes.
#pragma once

#include "probe/isolated.h"

#define TARGET_LETTERS "x:k:m:"
#define TARGET_OPTIONS                                                                         \
	{ "exec", required_argument, NULL, 'x' }, { "vmlinux", required_argument, NULL, 'k' }, \
	{                                                                                      \
		"module", required_argument, NULL, 'm'                                         \
	}

// Definitions, each with the target that was named last before it. The texts are borrowed from the
// command line. A zeroed struct is empty.
struct probe_requests {
	struct target_name current;
	struct probe_request *items;
	size_t count;
	size_t untargeted_count; // the first definitions, which came before any target
	bool has_target;
	bool ends_with_target; // no definition has followed the last one
};

void probe_requests_deinit(struct probe_requests *requests);
// Sets the current target from -x, -k or -m, and ignores any other option.
void probe_requests_set_target(struct probe_requests *requests, int option, const char *value);
void probe_requests_add(struct probe_requests *requests, const char *text, bool is_file);
// Call it after the last option. If no definition follows the last target, that target applies to
// the definitions that have none, as in `probe malloc -x libc`.
void probe_requests_finish(struct probe_requests *requests);
// Appends the probes, and logs the notices as warnings. Fails with the first failure.
int probe_requests_resolve(const struct probe_requests *requests, Pb__Probes *probes,
			   struct failure *err);
