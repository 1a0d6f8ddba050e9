#include "output/output_chain.h"

void output_chain_init(struct output_chain *chain, int fd, bool compress)
{
	file_sink_init(&chain->file, fd);
	deflate_sink_init(&chain->deflate, &chain->file.sink);
	chain->sink = compress ? &chain->deflate.sink : &chain->file.sink;
}

void output_chain_deinit(struct output_chain *chain)
{
	deflate_sink_deinit(&chain->deflate);
	file_sink_deinit(&chain->file);
}

int output_chain_flush(struct output_chain *chain)
{
	deflate_sink_flush(&chain->deflate);
	return file_sink_flush(&chain->file);
}

uint64_t output_chain_max_size(const struct output_chain *chain)
{
	size_t uncompressed = chain->deflate.plain.size;
	if (!uncompressed)
		return chain->file.size;
	// Deflate makes incompressible data slightly larger, and adds a header.
	return chain->file.size + uncompressed + uncompressed / 256 + 64;
}

static bool count_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct output_meter *meter = (struct output_meter *)sink;
	size_t size = spans_size(pieces, count);
	// In a file, a one-byte tag and the length precede each packet.
	uint8_t length[VARINT_MAX_SIZE];
	size_t length_size = (size_t)(varint_put(length, size) - length);
	meter->size += 1 + length_size + size;
	return true;
}

void output_meter_init(struct output_meter *meter, bool compress)
{
	*meter = (struct output_meter){ .counter.write = count_packet };
	deflate_sink_init(&meter->deflate, &meter->counter);
	meter->sink = compress ? &meter->deflate.sink : &meter->counter;
}

void output_meter_deinit(struct output_meter *meter)
{
	deflate_sink_deinit(&meter->deflate);
}

uint64_t output_meter_take_size(struct output_meter *meter)
{
	deflate_sink_flush(&meter->deflate);
	uint64_t size = meter->size;
	meter->size = 0;
	return size;
}
