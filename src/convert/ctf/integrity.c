#include "convert/ctf/integrity.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "convert/ctf/babeltrace.h"
#include "convert/ctf/lttng.h"

// Metadata is plain text, or packets of text that each start with this header, in the byte order of
// the trace. Both sizes are in bits, and include the header.
//
//   u32 magic | 16 bytes UUID | u32 checksum | u32 content size | u32 packet size | 5 bytes
#define METADATA_MAGIC UINT32_C(0x75d11d57)
#define INDEX_SUFFIX ".idx"

enum {
	METADATA_CONTENT_SIZE_AT = 24,
	METADATA_PACKET_SIZE_AT = 28,
	METADATA_MAJOR_AT = 35,
	METADATA_HEADER_SIZE = 37,
	CTF2_SEPARATOR = 0x1e, // precedes each piece of JSON
	INDEX_MAJOR_AT = 4,
	INDEX_ENTRY_SIZE_AT = 12,
	ENTRY_PACKET_SIZE_AT = 8,
};

// Returns -1 unless the file is a regular one that can be read.
static int open_regular(const char *path, uint64_t *size)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return -1;
	*size = (uint64_t)status.st_size;
	return take_fd(&fd);
}

// Replaces the buffer's contents. Returns false if the file does not have all those bytes.
static bool read_exactly(int fd, uint64_t offset, size_t size, struct buffer *out)
{
	out->size = 0;
	return file_read_at(fd, offset, size, out) == size;
}

// Any other fault of the metadata is left to the library, which reports it.
static int check_metadata(struct conversion *c, const char *folder, struct failure *err)
{
	AUTO_FREE char *path = xasprintf("%s/metadata", folder);
	uint64_t size = 0;
	AUTO_CLOSE int fd = open_regular(path, &size);
	AUTO(buffer_deinit) struct buffer header = { 0 };
	if (fd < 0 || !read_exactly(fd, 0, sizeof(uint32_t), &header))
		return 0;
	bool big_endian = load_u32(header.data, true) == METADATA_MAGIC;
	bool has_packets = load_u32(header.data, big_endian) == METADATA_MAGIC;
	bool is_ctf2 =
		has_packets ? read_exactly(fd, METADATA_MAJOR_AT, 1, &header) && *header.data == 2
			    : *header.data == CTF2_SEPARATOR;
	if (is_ctf2 && !babeltrace_reads_ctf2())
		return refuse(err,
			      "%s is CTF 2, which libbabeltrace2 reads from version 2.1; this "
			      "system has an older one",
			      folder);
	if (!has_packets)
		return 0;

	for (uint64_t offset = 0; offset < size;) {
		if (!read_exactly(fd, offset, METADATA_HEADER_SIZE, &header)) {
			// The library stops here, and the packets before may describe every event.
			conversion_damage(c, "%s is cut short in the header at offset %" PRIu64,
					  path, offset);
			break;
		}
		uint32_t content = load_u32(header.data + METADATA_CONTENT_SIZE_AT, big_endian) / 8;
		uint32_t packet = load_u32(header.data + METADATA_PACKET_SIZE_AT, big_endian) / 8;
		if (content > size - offset)
			return refuse(err,
				      "%s is cut short: the packet at offset %" PRIu64
				      " has %" PRIu64 " of its %" PRIu32 " bytes",
				      path, offset, size - offset, content);
		if (packet < MAX(content, METADATA_HEADER_SIZE))
			break;
		offset += packet;
	}
	return 0;
}

// Adds the name of each stream file that has an index, whether or not the file exists.
static void list_indexed(const char *folder, struct strings *streams)
{
	AUTO_FREE char *path = xasprintf("%s/index", folder);
	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(AT_FDCWD, path, &names);
	FOR_EACH(name, names.items, names.count)
		if (text_ends_with(*name, INDEX_SUFFIX))
			strings_addf(streams, "%.*s", (int)(strlen(*name) - strlen(INDEX_SUFFIX)),
				     *name);
}

static char *index_path(const char *folder, const char *stream)
{
	return xasprintf("%s/index/%s" INDEX_SUFFIX, folder, stream);
}

int integrity_check_folder(struct conversion *c, const char *folder, struct failure *err)
{
	AUTO(strings_deinit) struct strings streams = { 0 };
	list_indexed(folder, &streams);
	FOR_EACH(stream, streams.items, streams.count) {
		AUTO_FREE char *path = index_path(folder, *stream);
		struct stat status;
		if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
			return refuse(err, "%s is a pipe; remove it", path);
	}
	return check_metadata(c, folder, err);
}

// What an index says of its stream file.
struct indexed {
	uint64_t packets, bytes;
	uint64_t missing_packets; // those that end after the file does
};

// Takes the entries for as long as each packet starts where the one before it ends. So an index
// that is itself cut or damaged claims only what its good part does.
static struct indexed read_index(const char *path, uint64_t stream_size)
{
	struct indexed indexed = { 0 };
	uint64_t size = 0;
	AUTO_CLOSE int fd = open_regular(path, &size);
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	if (fd < 0 || !read_exactly(fd, 0, LTTNG_INDEX_HEADER_SIZE, &bytes))
		return indexed;
	uint32_t entry_size = load_u32(bytes.data + INDEX_ENTRY_SIZE_AT, true);
	if (load_u32(bytes.data, true) != LTTNG_INDEX_MAGIC ||
	    load_u32(bytes.data + INDEX_MAJOR_AT, true) != 1 || entry_size < LTTNG_INDEX_ENTRY_SIZE)
		return indexed;

	for (uint64_t at = LTTNG_INDEX_HEADER_SIZE; at + entry_size <= size; at += entry_size) {
		if (!read_exactly(fd, at, LTTNG_INDEX_ENTRY_SIZE, &bytes))
			break;
		uint64_t start = load_u64(bytes.data, true);
		uint64_t end = start + load_u64(bytes.data + ENTRY_PACKET_SIZE_AT, true) / 8;
		if (start != indexed.bytes || end <= start)
			break;
		indexed.packets++;
		indexed.bytes = end;
		if (end > stream_size)
			indexed.missing_packets++;
	}
	return indexed;
}

void integrity_check_streams(struct conversion *c, const char *folder, struct strings *short_files)
{
	AUTO(strings_deinit) struct strings streams = { 0 };
	list_indexed(folder, &streams);
	FOR_EACH(stream, streams.items, streams.count) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, *stream);
		struct stat status;
		bool exists = stat(path, &status) == 0 && S_ISREG(status.st_mode);
		uint64_t size = exists ? (uint64_t)status.st_size : 0;
		AUTO_FREE char *index = index_path(folder, *stream);
		struct indexed indexed = read_index(index, size);
		if (!indexed.missing_packets)
			continue;
		conversion_damage(c,
				  "%s is %s: it lacks %" PRIu64 " of the %" PRIu64
				  " packets in its index, or %" PRIu64 " bytes",
				  path, exists ? "cut short" : "missing", indexed.missing_packets,
				  indexed.packets, indexed.bytes - size);
		strings_add(short_files, *stream);
	}
}
