// A trace's packets are not in the order of their events' times. So that the event reader need not
// hold the whole trace, the file is read twice. The first pass, the prescan, finds the
// earliest time in each segment of the file. At the start of each segment, the second pass can then
// promise that nothing earlier is still to come:
//
//   segment                 0    1    2    3
//   its earliest event      10   40   25   60
//   promised at its start        25   25   60
#include "reader/perfetto_file.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "reader/parts.h"
#include "wire/reader.h"
#include "wire/unpack/unpack.h"

enum {
	PACKET_TAG = WIRE_TAG(TRACE_PACKET, WIRE_DELIMITED),
	READ_BYTES = 256 << 10,
	SEGMENT_BYTES = 64 << 10, // of unpacked packets
	// After damage, bytes are taken for the next packet only if it stays within these limits.
	LIKELY_MAX_BYTES = 1 << 20,
	LIKELY_MAX_FIELDS = 32,
};

struct reader {
	struct conversion *conversion;
	const char *path;
	int fd;
	uint64_t size;
	struct buffer window;	// the bytes of the file from window_offset on
	struct buffer unpacked; // the contents of a compressed packet
	uint64_t window_offset;
	struct failure *err;
	int error;

	bool is_prescan;
	// The earliest time in each segment. After the prescan, that of all segments from it on.
	uint64_t *earliest;
	size_t segment_count;
	size_t segment, segment_size; // the current one, and its bytes so far
	struct parts parts;
};

static void reader_deinit(struct reader *r)
{
	buffer_deinit(&r->window);
	buffer_deinit(&r->unpacked);
	free(r->earliest);
	parts_deinit(&r->parts);
}

// Returns at least `size` bytes from the offset on, unless the file ends before. They last until
// the next call.
static struct span bytes_at(struct reader *r, uint64_t offset, size_t size)
{
	uint64_t end = r->window_offset + r->window.size;
	if (offset < r->window_offset || offset > end || MIN(offset + size, r->size) > end) {
		bool is_inside = offset >= r->window_offset && offset <= end;
		buffer_consume(&r->window,
			       is_inside ? (size_t)(offset - r->window_offset) : r->window.size);
		r->window_offset = offset;
		file_read_at(r->fd, offset + r->window.size, size + READ_BYTES - r->window.size,
			     &r->window);
	}
	return span_from(span_of(&r->window), (size_t)(offset - r->window_offset));
}

// Returns false unless a packet of up to `limit` bytes starts at the offset and ends inside the
// file.
static bool find_packet(struct reader *r, uint64_t offset, size_t limit, struct wire_field *field)
{
	struct span rest = bytes_at(r, offset, 1 + VARINT_MAX_SIZE);
	uint64_t tag, size;
	if (!wire_take_varint(&rest, &tag) || tag != PACKET_TAG ||
	    !wire_take_varint(&rest, &size) || size > MIN(limit, r->size - offset))
		return false;
	rest = bytes_at(r, offset, (size_t)size + 2 * (size_t)VARINT_MAX_SIZE);
	return wire_take_field(&rest, field);
}

// Tells a packet from other bytes after damage. Nested messages such as events can have the same
// tag as a packet, so it must also have a sequence id, and be followed by a packet's tag or the
// file's end.
static bool is_likely_packet(struct reader *r, uint64_t offset)
{
	struct wire_field packet, field;
	if (!find_packet(r, offset, LIKELY_MAX_BYTES, &packet))
		return false;
	bool has_sequence = false;
	for (int i = 0; i < LIKELY_MAX_FIELDS && wire_take_field(&packet.bytes, &field); i++)
		has_sequence |= field.number == TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID &&
				field.type == WIRE_VARINT;
	if (!has_sequence || packet.bytes.size)
		return false;
	if (offset + packet.whole.size == r->size)
		return true;
	struct span again = bytes_at(r, offset, packet.whole.size + 1);
	return again.size > packet.whole.size &&
	       ((const uint8_t *)again.data)[packet.whole.size] == PACKET_TAG;
}

static void report(struct reader *r, uint64_t offset, const char *what)
{
	if (!r->is_prescan)
		conversion_damage(r->conversion, "%s: at offset %" PRIu64 ": %s", r->path, offset,
				  what);
}

// Stores the earliest time that the prescan has found in the current segment.
static void note_earliest(struct reader *r)
{
	if (!r->is_prescan)
		return;
	if (r->segment == r->segment_count)
		*APPEND(r->earliest, r->segment_count) = UINT64_MAX;
	r->earliest[r->segment] = r->parts.earliest;
}

static void pass_on(struct reader *r, struct span packet, struct packet_outline outline)
{
	if (r->segment_size >= SEGMENT_BYTES) {
		r->segment++;
		r->segment_size = 0;
		r->parts.earliest = UINT64_MAX;
		if (!r->is_prescan && r->segment < r->segment_count)
			conversion_advance(r->conversion, r->earliest[r->segment]);
	}
	r->segment_size += packet.size;
	parts_add(&r->parts, packet, outline);
	r->error = MIN(r->error, r->parts.error);
	note_earliest(r);
}

static bool add_packet(struct reader *r, struct span packet, uint64_t offset, bool was_packed);

static void add_packed(struct reader *r, const struct wire_field *packed, uint64_t offset)
{
	unpacker *unpack =
		packed->number == TRACE_PACKET_COMPRESSED_PACKETS ? unpack_zlib : unpack_zstd;
	struct failure cause;
	int result = unpack(packed->bytes, FILE_MAX_SIZE, &r->unpacked, &cause);
	if (result == -ENOSYS) {
		failure_set(r->err, 0, "cannot read %s: %s", r->path, cause.message);
		r->error = result;
		return;
	}
	struct span rest = span_of(&r->unpacked);
	bool is_damaged = false;
	for (struct wire_field field; wire_take_field(&rest, &field);)
		if (field.number != TRACE_PACKET || !add_packet(r, field.bytes, offset, true))
			is_damaged = true;
	if (result < 0)
		report(r, offset, cause.message);
	else if (rest.size || is_damaged)
		report(r, offset, "a compressed packet is damaged");
}

// Returns false if the packet is malformed, or is a compressed one inside another.
static bool add_packet(struct reader *r, struct span packet, uint64_t offset, bool was_packed)
{
	struct wire_field field, packed = { 0 };
	struct span rest = packet;
	struct packet_outline outline = { 0 };
	while (wire_take_field(&rest, &field)) {
		if (field.number == TRACE_PACKET_COMPRESSED_PACKETS ||
		    field.number == TRACE_PACKET_ZSTD_COMPRESSED_PACKETS)
			packed = field;
		else
			packet_outline_add(&outline, field.number, field.value);
	}
	if (rest.size || (packed.number && was_packed))
		return false;
	if (packed.number)
		add_packed(r, &packed, offset);
	else
		pass_on(r, packet, outline);
	return true;
}

// Reports the damage at `start`, and returns the offset of the next packet, or the file's size.
static uint64_t skip_damage(struct reader *r, uint64_t start)
{
	uint64_t offset = start + 1;
	while (offset < r->size && !is_likely_packet(r, offset))
		offset++;
	AUTO_FREE char *what =
		offset < r->size
			? xasprintf("%" PRIu64 " damaged bytes are skipped", offset - start)
			: xasprintf("the last %" PRIu64 " bytes are cut short or damaged",
				    offset - start);
	report(r, start, what);
	return offset;
}

static void read_packets(struct reader *r)
{
	r->segment = r->segment_size = 0;
	for (uint64_t offset = 0, shown = 0;
	     offset < r->size && !r->conversion->stopped && !r->error;) {
		struct wire_field packet;
		if (find_packet(r, offset, FILE_MAX_SIZE, &packet) &&
		    add_packet(r, packet.bytes, offset, false))
			offset += packet.whole.size;
		else
			offset = skip_damage(r, offset);
		if (offset - shown >= READ_BYTES) {
			conversion_progress(r->conversion, r->is_prescan ? 0 : offset, r->size);
			shown = offset;
		}
	}
	parts_end_pass(&r->parts);
	note_earliest(r); // of the packets that were held back until now
	r->error = MIN(r->error, r->parts.error);
	conversion_end_progress(r->conversion);
}

bool perfetto_file_may_start(struct span start)
{
	uint64_t tag, size;
	if (!wire_take_varint(&start, &tag) || tag != PACKET_TAG ||
	    !wire_take_varint(&start, &size))
		return false;
	if (size > start.size)
		return size <= FILE_MAX_SIZE;
	return wire_is_whole((struct span){ start.data, (size_t)size });
}

int perfetto_file_convert(struct conversion *c, int fd, const char *path, struct failure *err)
{
	off_t size = lseek(fd, 0, SEEK_END);
	if (size < 0)
		return fail(err, errno, "cannot read %s", path);
	AUTO(reader_deinit)
	struct reader r = { .conversion = c,
			    .path = path,
			    .fd = fd,
			    .size = (uint64_t)size,
			    .err = err,
			    .is_prescan = true,
			    .parts = { c, path, err, .earliest = UINT64_MAX } };
	read_packets(&r);
	r.is_prescan = false;
	for (size_t i = r.segment_count; i > 1; i--)
		r.earliest[i - 2] = MIN(r.earliest[i - 2], r.earliest[i - 1]);
	read_packets(&r);
	return r.error;
}
