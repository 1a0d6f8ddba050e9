// libbabeltrace2 reads nothing of a trace with one bad packet header, and nothing of a stream after
// one bad event. This makes it folders that have only what it can read.
#pragma once

#include "convert/ctf/layout.h"
#include "reader/conversion.h"

struct ctf_source {
	const char *folder;
	struct ctf_layout layout;
	char *sound; // the folder itself, or a copy of its whole packets
	char *cut;   // a folder with the last packet of each file that was cut; may be NULL
	size_t file_count;
};

struct repairs {
	struct conversion *conversion;
	const char *root; // is made when it is first needed; the folders go into it
	unsigned folder_count;
};

// Logs the damage that it finds.
void repair_source(struct repairs *repairs, struct ctf_source *source, const char *folder);

// Finds a packet by its place among a file's whole ones. If `rest` is not NULL it is set to a
// folder with the packets after that one, or to NULL.
bool repair_locate(struct repairs *repairs, const struct ctf_source *source, const char *file,
		   uint64_t index, uint64_t *offset, char **rest);
