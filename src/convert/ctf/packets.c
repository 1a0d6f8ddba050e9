#include "convert/ctf/packets.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/scratch.h"
#include "convert/ctf/encoding.h"

enum {
	START_SIZE = 1024, // the most that a packet's header and context may take
	READ_SIZE = 64 << 10,
};

static bool is_big_endian(const struct ctf_layout *layout, const struct field_place *place)
{
	return place->order == ORDER_OF_TRACE ? layout->big_endian : place->order == ORDER_BIG;
}

// Which bit of the packet holds that bit of the value, as 8 * byte + bit.
static size_t bit_at(const struct ctf_layout *layout, const struct field_place *place, unsigned bit)
{
	return (size_t)(is_big_endian(layout, place)
				? (place->bit_offset + place->bits - 1 - bit) ^ 7
				: place->bit_offset + bit);
}

static uint64_t load_field(const struct ctf_layout *layout, const struct field_place *place,
			   const uint8_t *packet)
{
	uint64_t value = 0;
	for (unsigned bit = 0; bit < place->bits; bit++) {
		size_t at = bit_at(layout, place, bit);
		value |= (uint64_t)(packet[at / 8] >> at % 8 & 1) << bit;
	}
	return value;
}

static void store_field(const struct ctf_layout *layout, const struct field_place *place,
			uint8_t *packet, uint64_t value)
{
	for (unsigned bit = 0; bit < place->bits; bit++) {
		size_t at = bit_at(layout, place, bit);
		packet[at / 8] = (uint8_t)((packet[at / 8] & ~(1U << at % 8)) | (value >> bit & 1)
											<< at % 8);
	}
}

static bool tells_sizes(const struct ctf_layout *layout)
{
	FOR_EACH(stream, layout->streams, layout->stream_count)
		if (!stream->start.places[PACKET_SIZE].bits ||
		    stream->start.places[PACKET_SIZE].bit_offset > 8 * (START_SIZE - 8) ||
		    stream->start.places[PACKET_CONTENT_SIZE].bit_offset > 8 * (START_SIZE - 8) ||
		    stream->start.bits > 8 * (uint64_t)START_SIZE)
			return false;
	return layout->stream_count;
}

// The size that it claims, which may be more than the file has. 0 if no packet starts there.
static uint64_t read_packet(const struct ctf_layout *layout, int fd, struct stream_packet *packet)
{
	uint8_t start[START_SIZE] = { 0 };
	ssize_t got = pread(fd, start, sizeof(start), (off_t)packet->offset);
	const struct field_place *places = layout->streams->start.places;
	if (places[PACKET_MAGIC].bits &&
	    load_field(layout, &places[PACKET_MAGIC], start) != CTF_MAGIC)
		return 0;
	packet->layout = places[PACKET_STREAM_ID].bits ? NULL : layout->streams;
	uint64_t id = load_field(layout, &places[PACKET_STREAM_ID], start);
	FOR_EACH(stream, layout->streams, layout->stream_count)
		packet->layout = !packet->layout && stream->id == id ? stream : packet->layout;
	if (!packet->layout || got < 0 || 8 * (uint64_t)got < packet->layout->start.bits)
		return 0;
	places = packet->layout->start.places;
	uint64_t bits = load_field(layout, &places[PACKET_SIZE], start);
	uint64_t content = places[PACKET_CONTENT_SIZE].bits
				   ? load_field(layout, &places[PACKET_CONTENT_SIZE], start)
				   : bits;
	return bits % 8 || content > bits || content < packet->layout->start.bits ? 0 : bits / 8;
}

// Where the next whole packet after that offset starts, by its magic number; else the file's size.
static uint64_t find_next(const struct ctf_layout *layout, int fd, uint64_t offset,
			  uint64_t file_size)
{
	const struct field_place *magic = &layout->streams->start.places[PACKET_MAGIC];
	uint32_t wanted = is_big_endian(layout, magic) ? htobe32(CTF_MAGIC) : htole32(CTF_MAGIC);
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	for (offset++; magic->bits == 32 && !magic->bit_offset && offset < file_size;
	     offset += READ_SIZE) {
		bytes.size = 0;
		read_at(fd, offset, READ_SIZE + sizeof(wanted) - 1, &bytes);
		for (const uint8_t *at = bytes.data, *end = at + bytes.size;
		     (at = memmem(at, (size_t)(end - at), &wanted, sizeof(wanted))); at++) {
			struct stream_packet packet = { .offset = offset +
								  (uint64_t)(at - bytes.data) };
			uint64_t size = read_packet(layout, fd, &packet);
			if (size && size <= file_size - packet.offset)
				return packet.offset;
		}
	}
	return file_size;
}

bool stream_packets_find(struct stream_packets *packets, const struct ctf_layout *layout, int fd)
{
	off_t end = lseek(fd, 0, SEEK_END);
	*packets = (struct stream_packets){ .file_size = (uint64_t)MAX(end, 0) };
	if (!tells_sizes(layout))
		return false;
	for (uint64_t offset = 0; offset < packets->file_size;) {
		struct stream_packet packet = { .offset = offset, .gap = offset - packets->tail };
		packet.size = read_packet(layout, fd, &packet);
		if (packet.size && packet.size <= packets->file_size - offset) {
			*APPEND(packets->items, packets->count) = packet;
			packets->has_gaps |= packet.gap != 0;
			packets->tail = offset += packet.size;
			continue;
		}
		offset = find_next(layout, fd, offset, packets->file_size);
		if (packet.size && offset == packets->file_size) {
			packets->cut = packet;
			packets->cut.size = offset - packet.offset;
		}
	}
	return true;
}

void stream_packets_deinit(struct stream_packets *packets)
{
	free(packets->items);
}

static int copy_bytes(int from_fd, uint64_t offset, uint64_t size, int to_fd, struct buffer *bytes)
{
	int result = 0;
	for (uint64_t done = 0; done < size && result == 0; done += bytes->size) {
		bytes->size = 0;
		result = read_at(from_fd, offset + done, (size_t)MIN(size - done, READ_SIZE), bytes)
				 ? fd_write_all(to_fd, bytes->data, bytes->size)
				 : -EIO;
	}
	return result;
}

int stream_packets_copy(const struct stream_packets *packets, size_t first, int from_fd, int to_fd)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	int result = 0;
	for (size_t i = first; i < packets->count && result == 0; i++)
		result = copy_bytes(from_fd, packets->items[i].offset, packets->items[i].size,
				    to_fd, &bytes);
	return result;
}

int stream_packets_copy_cut(const struct stream_packets *packets, const struct ctf_layout *layout,
			    int from_fd, int to_fd)
{
	const struct stream_packet *cut = &packets->cut;
	uint8_t start[START_SIZE] = { 0 };
	size_t size = (size_t)MIN(cut->size, sizeof(start));
	if (pread(from_fd, start, size, (off_t)cut->offset) != (ssize_t)size)
		return -EIO;
	const struct field_place *places = cut->layout->start.places;
	for (int i = PACKET_SIZE; i <= PACKET_CONTENT_SIZE; i++) {
		uint64_t claimed = load_field(layout, &places[i], start);
		store_field(layout, &places[i], start, MIN(claimed, 8 * cut->size));
	}
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	int result = fd_write_all(to_fd, start, size);
	return result < 0
		       ? result
		       : copy_bytes(from_fd, cut->offset + size, cut->size - size, to_fd, &bytes);
}
