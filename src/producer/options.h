// traceferry's own settings for a data source (protos/options.proto).
#pragma once

#include "base/failure.h"
#include "data_source.pb-c.h"
#include "options.pb-c.h"

enum {
	OPTIONS_VERSION = 1,
	OPTIONS_MAX_PATTERNS = 256
};

// Parses the config's legacy_config, which may be absent. The result is for message_free.
int options_parse(const Pb__DataSourceConfig *config, Pb__Options **out, struct failure *err);
