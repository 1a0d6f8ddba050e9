// The way from packets to the bytes of a trace file:
//
//   chain.sink --> deflate_sink (only if compressing) --> file_sink --> descriptor
//
// Both stages hold data back until they are flushed. The stages point at each other, so neither
// struct below may move after its _init.
#pragma once

#include "wire/deflate_sink.h"
#include "wire/file_sink.h"

struct output_chain {
	struct packet_sink *sink; // where the packets go in
	struct deflate_sink deflate;
	struct file_sink file; // has the size, the size limit and the first error
};

// The descriptor is borrowed.
void output_chain_init(struct output_chain *chain, int fd, bool compress);
// Drops whatever has not been flushed. Accepts a zeroed struct.
void output_chain_deinit(struct output_chain *chain);

// Hands everything to the kernel. Returns 0, or the negative errno of the first failed write.
int output_chain_flush(struct output_chain *chain);

// The largest size that the file can have after a flush.
uint64_t output_chain_max_size(const struct output_chain *chain);

// A chain that ends in a counter in place of a file. It tells how large a file would be.
struct output_meter {
	struct packet_sink counter; // first, so that its callback finds the meter
	struct packet_sink *sink;   // where the packets go in
	struct deflate_sink deflate;
	uint64_t size;
};

void output_meter_init(struct output_meter *meter, bool compress);
void output_meter_deinit(struct output_meter *meter);

// Returns the size of a file with the packets since the last call, and starts again from 0.
uint64_t output_meter_take_size(struct output_meter *meter);
