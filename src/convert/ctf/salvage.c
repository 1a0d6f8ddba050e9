#include "convert/ctf/salvage.h"

#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "convert/ctf/babeltrace.h"
#include "convert/ctf/encoding.h"
#include "convert/ctf/lttng.h"

enum {
	MAGIC_SIZE = sizeof(uint32_t),
	UUID_SIZE = 16,
	READ_SIZE = 64 << 10,
};

// The library needs the sizes to add up to the file's size. It uses the times only to order the
// entries, so the packet's number serves for both.
static void add_index_entry(struct buffer *index, struct damaged_file *file, uint64_t offset,
			    uint64_t end)
{
	uint64_t bits = htobe64(8 * (end - offset));
	uint64_t time = htobe64(file->packet_count);
	const uint64_t entry[] = { htobe64(offset), bits, bits, time, time, 0, 0 };
	buffer_append(index, entry, LTTNG_INDEX_ENTRY_SIZE);
	file->packet_count++;
	file->last_packet_offset = offset;
}

// Whether 16 bytes are the UUID that is written as `text`, which may be NULL.
static bool is_uuid(const uint8_t *bytes, const char *text)
{
	AUTO(buffer_deinit) struct buffer written = { 0 };
	for (size_t i = 0; i < UUID_SIZE; i++) {
		bool has_dash = i == 4 || i == 6 || i == 8 || i == 10;
		buffer_printf(&written, "%s%02x", has_dash ? "-" : "", bytes[i]);
	}
	return text && text_equal(text, buffer_text(&written));
}

// Gives the bytes that every packet starts with: the magic number, and the trace's UUID if that
// comes next, as it does from LTTng. An event can hold the magic number by chance. Without a UUID
// that is taken for a bad packet, and the stream ends there.
static void read_signature(struct buffer *signature, int fd, const char *uuid)
{
	size_t size = file_read_at(fd, 0, MAGIC_SIZE + UUID_SIZE, signature);
	if (size == MAGIC_SIZE + UUID_SIZE && is_uuid(signature->data + MAGIC_SIZE, uuid))
		return;
	bool big_endian = size >= MAGIC_SIZE && load_u32(signature->data, true) == CTF_MAGIC;
	uint32_t magic = big_endian ? htobe32(CTF_MAGIC) : htole32(CTF_MAGIC);
	signature->size = 0;
	buffer_append(signature, &magic, MAGIC_SIZE);
}

// A packet is taken to start at offset 0, and wherever the signature stands.
static void build_index(struct buffer *index, struct damaged_file *file, int fd, uint64_t size)
{
	const uint32_t header[] = { htobe32(LTTNG_INDEX_MAGIC), htobe32(1), 0,
				    htobe32(LTTNG_INDEX_ENTRY_SIZE) };
	buffer_append(index, header, sizeof(header));

	AUTO(buffer_deinit) struct buffer signature = { 0 };
	read_signature(&signature, fd, babeltrace_trace_uuid(file->folder));
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	uint64_t packet_start = 0;
	for (uint64_t offset = 1; offset < size; offset += READ_SIZE) {
		// The reads overlap, so that a signature on their border is found.
		bytes.size = 0;
		file_read_at(fd, offset, READ_SIZE + signature.size - 1, &bytes);
		for (size_t at = 0; at + signature.size <= bytes.size; at++) {
			if (bytes.data[at] != signature.data[0] ||
			    memcmp(bytes.data + at, signature.data, signature.size) != 0)
				continue;
			add_index_entry(index, file, packet_start, offset + at);
			packet_start = offset + at;
		}
	}
	add_index_entry(index, file, packet_start, size);
}

// This and the functions below return 0 or a negative errno.
static int write_index(struct damaged_file *file, const char *name, int stream_fd, uint64_t size)
{
	AUTO(buffer_deinit) struct buffer index = { 0 };
	build_index(&index, file, stream_fd, size);

	AUTO_FREE char *folder = xasprintf("%s/index", file->folder);
	AUTO_FREE char *path = xasprintf("%s/%s.idx", folder, name);
	if (mkdir(folder, 0700) < 0)
		return -errno;
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return -errno;
	return fd_write_all(fd, index.data, index.size);
}

// Replaces the link by a copy. The index no longer fits its size, so the library ignores the index.
static int copy_without_last_packet(struct damaged_file *file, const char *name, int stream_fd)
{
	AUTO_FREE char *path = xasprintf("%s/%s", file->folder, name);
	if (unlink(path) < 0)
		return -errno;
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return -errno;
	file->lacks_last_packet = true;

	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	for (uint64_t offset = 0; offset < file->last_packet_offset; offset += bytes.size) {
		size_t size = (size_t)MIN(file->last_packet_offset - offset, READ_SIZE);
		bytes.size = 0;
		if (!file_read_at(stream_fd, offset, size, &bytes))
			return -EIO;
		int result = fd_write_all(fd, bytes.data, bytes.size);
		if (result < 0)
			return result;
	}
	return 0;
}

static int link_file(const char *from_folder, const char *name, const char *to_folder)
{
	AUTO_FREE char *original = xasprintf("%s/%s", from_folder, name);
	AUTO_FREE char *link = xasprintf("%s/%s", to_folder, name);
	AUTO_FREE char *target = realpath(original, NULL);
	if (!target || symlink(target, link) < 0)
		return -errno;
	return 0;
}

// Makes a scratch folder that has only the metadata of `folder`. The caller frees *out, also after
// a failure.
static int make_empty_trace(struct salvage *salvage, const char *folder, char **out)
{
	*out = xasprintf("%s/%u", salvage->root, salvage->folder_count);
	if (!salvage->folder_count && mkdir(salvage->root, 0700) < 0)
		return -errno;
	salvage->folder_count++;
	if (mkdir(*out, 0700) < 0)
		return -errno;
	return link_file(folder, "metadata", *out);
}

// The library judges each file alone, in a trace of its own.
static int add_file(struct salvage *salvage, const char *folder, const char *name,
		    const char *intact_folder, struct salvaged_trace *trace)
{
	AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
	struct stat status;
	if (text_equal(name, "metadata") || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return 0;

	AUTO_FREE char *alone = NULL;
	int result = make_empty_trace(salvage, folder, &alone);
	if (result == 0)
		result = link_file(folder, name, alone);
	if (result < 0)
		return result;
	if (babeltrace_accepts(alone))
		return link_file(folder, name, intact_folder);

	struct damaged_file *file = APPEND(trace->damaged, trace->damaged_count);
	*file = (struct damaged_file){ .path = TAKE_PTR(path), .folder = TAKE_PTR(alone) };
	AUTO_CLOSE int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return 0; // the library cannot open it either, and the caller reports that
	result = write_index(file, name, fd, (uint64_t)status.st_size);
	if (result == 0 && file->last_packet_offset && !babeltrace_accepts(file->folder))
		result = copy_without_last_packet(file, name, fd);
	return result;
}

bool salvage_folder(struct salvage *salvage, const char *folder, struct salvaged_trace *trace)
{
	AUTO_FREE char *intact_folder = NULL;
	int result = make_empty_trace(salvage, folder, &intact_folder);
	if (result == 0 && !babeltrace_accepts(intact_folder))
		return false;

	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(AT_FDCWD, folder, &names);
	for (size_t i = 0; i < names.count && result == 0; i++)
		result = add_file(salvage, folder, names.items[i], intact_folder, trace);
	if (result < 0) {
		conversion_damage(salvage->conversion, "cannot copy %s to %s (set TMPDIR): %s",
				  folder, salvage->root, strerror(-result));
		return false;
	}
	strings_add(&trace->intact_folders, intact_folder);
	return true;
}
