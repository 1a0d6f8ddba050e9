// Checks of a CTF folder that libbabeltrace2 does not make.
#pragma once

#include "reader/conversion.h"

// Fails for a folder from which the library would never return: it reads for ever at the end of a
// metadata packet that is cut short, and waits for ever on an index that is a pipe.
int integrity_check_folder(struct conversion *conversion, const char *folder, struct failure *err);

// Reports as damage each stream file that is missing, or shorter than its index says, and adds its
// name to `short_files`. The library ignores such an index, and takes a file that ends between two
// packets for whole.
void integrity_check_streams(struct conversion *conversion, const char *folder,
			     struct strings *short_files);
