// The data source android.packages_list: the installed apps, with their user ids and versions.
#pragma once

#include "producer/source.h"

extern const struct source_type packages_source;

// Appends the fields of a PackagesList for the text of packages.list, which it cuts up. Any text is
// safe input. `config` may be NULL. False if a line is malformed.
bool packages_encode(char *text, const Pb__PackagesListConfig *config, struct buffer *out);
