#include "reader/perfetto_file.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/map.h"
#include "base/scratch.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/unpack/unpack.h"
#include "wire/writer.h"

enum {
	PACKET_TAG = WIRE_TAG(TRACE_PACKET, WIRE_DELIMITED),
	READ_BYTES = 256 << 10,
	// The survey notes one time for each stretch of this many bytes of packets.
	STRETCH_BYTES = 64 << 10,
	// After damage, a packet must be this modest to be taken for one.
	LIKELY_MAX_BYTES = 1 << 20,
	LIKELY_MAX_FIELDS = 32,
	MAX_SEQUENCES = 1 << 20,
};

struct reader {
	struct conversion *conversion;
	const char *path;
	int fd;
	uint64_t size;
	struct buffer window, unpacked;
	uint64_t window_offset;
	struct failure *err;
	int error;

	bool is_prescan;
	uint64_t *earliest; // in each stretch, and after the survey from it to the end
	size_t stretch_count, stretch, stretch_size;
	bool renumbers;	      // another input has used sequence ids
	struct map sequences; // the new id of each
};

static void reader_deinit(struct reader *r)
{
	buffer_deinit(&r->window);
	buffer_deinit(&r->unpacked);
	free(r->earliest);
	map_deinit(&r->sequences);
}

// From the offset on: at least `size` bytes, unless the file ends.
static struct span bytes_at(struct reader *r, uint64_t offset, size_t size)
{
	uint64_t end = r->window_offset + r->window.size;
	if (offset < r->window_offset || offset > end || MIN(offset + size, r->size) > end) {
		bool is_inside = offset >= r->window_offset && offset <= end;
		buffer_consume(&r->window,
			       is_inside ? (size_t)(offset - r->window_offset) : r->window.size);
		r->window_offset = offset;
		read_at(r->fd, offset + r->window.size, size + READ_BYTES - r->window.size,
			&r->window);
	}
	return span_from(span_of(&r->window), (size_t)(offset - r->window_offset));
}

// False if no packet of up to `limit` bytes starts there and ends inside the file.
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

// Events and arguments are framed just like packets, but only packets have a sequence id.
static bool is_likely_packet(struct reader *r, uint64_t offset)
{
	struct wire_field packet, field;
	if (!find_packet(r, offset, LIKELY_MAX_BYTES, &packet))
		return false;
	bool has_sequence = false;
	for (int i = 0; i < LIKELY_MAX_FIELDS && wire_take_field(&packet.bytes, &field); i++)
		has_sequence |= field.number == TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID &&
				field.type == WIRE_VARINT;
	uint64_t end = offset + packet.whole.size;
	if (!has_sequence || packet.bytes.size || end == r->size)
		return has_sequence && !packet.bytes.size;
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

static void write_packet(struct reader *r, struct span packet, uint64_t sequence)
{
	struct conversion *c = r->conversion;
	c->copied_packets++;
	if (!r->renumbers || sequence == SERVICE_SEQUENCE_ID) {
		c->sequence_count = (uint32_t)MAX(c->sequence_count, MIN(sequence, INT32_MAX));
		conversion_write(c, &packet, 1);
		return;
	}
	uint64_t id = map_get(&r->sequences, sequence);
	if (!id && r->sequences.count < MAX_SEQUENCES)
		map_set(&r->sequences, sequence, id = SERVICE_SEQUENCE_ID + ++c->sequence_count);
	uint8_t stamp[1 + VARINT_MAX_SIZE] = { WIRE_TAG(TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID,
							WIRE_VARINT) };
	// The later of two values is the one that counts.
	conversion_write(
		c,
		(struct span[]){ packet, { stamp, (size_t)(varint_put(stamp + 1, id) - stamp) } },
		2);
}

static void pass_on(struct reader *r, struct span packet, uint64_t sequence)
{
	struct packet_consumer *consumer = &r->conversion->consumer;
	if (r->stretch_size >= STRETCH_BYTES) {
		r->stretch++;
		r->stretch_size = 0;
		if (!r->is_prescan && r->stretch < r->stretch_count)
			conversion_advance(r->conversion, r->earliest[r->stretch]);
	}
	r->stretch_size += packet.size;
	if (!r->is_prescan) {
		write_packet(r, packet, sequence);
		return;
	}
	if (r->stretch == r->stretch_count)
		*APPEND(r->earliest, r->stretch_count) = UINT64_MAX;
	uint64_t time = consumer->prescan(consumer->sink, packet);
	r->earliest[r->stretch] = MIN(r->earliest[r->stretch], time);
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
	bool is_sound = true;
	for (struct wire_field field; wire_take_field(&rest, &field);)
		is_sound &=
			field.number == TRACE_PACKET && add_packet(r, field.bytes, offset, true);
	if (result < 0 || rest.size || !is_sound)
		report(r, offset, result < 0 ? cause.message : "a compressed packet is damaged");
}

static bool add_packet(struct reader *r, struct span packet, uint64_t offset, bool was_packed)
{
	struct wire_field field, packed = { 0 };
	struct span rest = packet;
	uint64_t sequence = 0;
	while (wire_take_field(&rest, &field)) {
		if (field.number == TRACE_PACKET_COMPRESSED_PACKETS ||
		    field.number == TRACE_PACKET_ZSTD_COMPRESSED_PACKETS)
			packed = field;
		else if (field.number == TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID)
			sequence = field.value;
	}
	if (rest.size || (packed.number && was_packed))
		return false;
	if (packed.number)
		add_packed(r, &packed, offset);
	else
		pass_on(r, packet, sequence);
	return true;
}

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
	r->stretch = r->stretch_size = 0;
	for (uint64_t offset = 0, shown = 0;
	     offset < r->size && !r->conversion->stopped && !r->error;) {
		struct wire_field packet;
		if (find_packet(r, offset, FILE_MAX_SIZE, &packet) &&
		    add_packet(r, packet.bytes, offset, false))
			offset += packet.whole.size;
		else
			offset = skip_damage(r, offset);
		if (offset - shown >= READ_BYTES)
			conversion_progress(r->conversion, r->is_prescan ? 0 : offset, r->size);
		shown = offset - shown >= READ_BYTES ? offset : shown;
	}
	conversion_end_progress(r->conversion);
}

bool perfetto_file_may_start(struct span start)
{
	uint64_t tag, size;
	if (!wire_take_varint(&start, &tag) || tag != PACKET_TAG ||
	    !wire_take_varint(&start, &size))
		return false;
	return size > start.size ? size <= FILE_MAX_SIZE
				 : wire_is_whole((struct span){ start.data, (size_t)size });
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
			    .renumbers = c->sequence_count };
	if (c->options->purpose != FOR_PERFETTO) {
		r.is_prescan = true;
		read_packets(&r);
		r.is_prescan = false;
		for (size_t i = r.stretch_count; i > 1; i--)
			r.earliest[i - 2] = MIN(r.earliest[i - 2], r.earliest[i - 1]);
	}
	read_packets(&r);
	return r.error;
}
