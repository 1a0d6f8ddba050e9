// Makes a CTF trace with a cut or damaged stream file readable.
//
// libbabeltrace2 walks all packet headers when it opens a trace, and refuses the whole trace if one
// header is bad or a file ends inside a packet. It skips that walk for a stream file that has an
// index, as LTTng writes them. So each file that the library refuses is given an index that lists
// the places where a packet's first bytes stand, and the library then reads up to the first event
// that is not whole. The scratch folders hold links, not copies:
//
//   ROOT/0/metadata, stream0, stream2     the intact files of one trace folder
//   ROOT/1/metadata, stream1              one damaged file,
//   ROOT/1/index/stream1.idx              and its index
//
// An index does not help a stream without a clock, where the library ignores it, or a trace of
// LTTng before 2.11, whose last packet the library decodes at once. Such a file is copied without
// its last packet. Of a stream whose packets have no magic number, only the first packet is found.
#pragma once

#include "reader/conversion.h"

struct damaged_file {
	char *path;   // as the user knows it
	char *folder; // the scratch folder to open in its place
	uint64_t packet_count;
	uint64_t last_packet_offset;
	bool lacks_last_packet; // the scratch folder has a copy that ends before it
};

// Set the first two members, and zero the rest.
struct salvage {
	struct conversion *conversion;
	const char *root; // is created when it is first needed; the caller removes it
	unsigned folder_count;
};

// A zeroed struct is empty. Nothing frees it: see convert/ctf/streams.h.
struct salvaged_trace {
	struct strings intact_folders;
	struct damaged_file *damaged;
	size_t damaged_count;
};

// Sorts the stream files of `folder` into intact and damaged ones, and adds them to `trace`.
// Returns false if the library refuses the metadata, or if a scratch file cannot be made; only the
// second is logged.
bool salvage_folder(struct salvage *salvage, const char *folder, struct salvaged_trace *trace);
