// `traceferry check -c`. Both functions print their results, and return an exit status.
#pragma once

#include <stdbool.h>

#include "base/string_list.h"

enum {
	CHECK_JSON_VERSION = 1
};

struct check_request {
	const struct strings *paths;
	const char *tracefs_path; // NULL to look in the usual places
	bool ignores_kernel, as_json;
};

// From the first standing config or folder on, the paths are checked together, as `service` would
// read them. Each TraceConfig before that is checked alone.
int check_configs(const struct check_request *request);
// Writes the config in binary form to `encoded_path`.
int check_and_encode(const char *path, const char *encoded_path);
