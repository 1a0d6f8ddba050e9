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

// The standing configs among the paths are checked together, and each other one alone.
int check_configs(const struct check_request *request);
int check_and_encode(const char *path, const char *encoded_path);
