// The command line of Perfetto's client, `perfetto`.
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/string_list.h"

// The texts point into argv.
struct perfetto_options {
	const char *config_path, *output_path;
	bool is_text, keeps_existing_file;
	struct buffer config_fields; // of a TraceConfig, from the options that only label a trace

	// In place of a config.
	bool has_light_options;
	const char *time, *buffer_size, *file_size;
	struct strings apps, categories;

	bool is_background, waits_for_start;
	int notify_fd; // or -1
	const char *detach_key, *attach_key;
	bool only_checks, stops; // once it is attached
	const char *clone_id, *clone_name;
	bool is_for_bugreport, saves_bugreport;
	bool is_query, is_long, is_raw;
};

enum {
	PERFETTO_GOES_ON = -1
};

// Returns PERFETTO_GOES_ON, or an exit status after it has printed why. perfetto_options_deinit
// must follow.
int perfetto_options_parse(struct perfetto_options *options, int argc, char **argv);
void perfetto_options_deinit(struct perfetto_options *options);

static inline bool perfetto_is_clone(const struct perfetto_options *options)
{
	return options->clone_id || options->clone_name || options->saves_bugreport;
}
