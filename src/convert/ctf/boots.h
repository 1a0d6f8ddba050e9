// Sorts CTF traces by the boot that they were recorded in, and imports those of each boot as one
// part. LTTng gives its clock the kernel's boot id as a UUID, and so does our own export.
#pragma once

#include "reader/conversion.h"

// Each folder must have a metadata file. Fails only if nothing can be converted.
int ctf_import_by_boots(struct conversion *conversion, const struct strings *folders,
			struct failure *err);

// True for a text in the form of a boot id. Accepts NULL.
bool is_boot_id(const char *text);
