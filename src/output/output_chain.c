#include "output/output_chain.h"

#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/worker.h"
#include "wire/buffer_sink.h"
#include "wire/reader.h"

enum {
	PLAIN_BATCH_BYTES = 64 << 10,
	COMPRESSED_BATCH_BYTES = 128 << 10,
	// A write to a pipe returns only when all of it is taken. Smaller ones show a slow reader's
	// progress.
	PIPE_WRITE_BYTES = 64 << 10,
	CANCEL_CHECK_MS = 200,
};

// Writes at least one byte. Returns how many, or a negative errno.
static ssize_t write_some(int fd, struct span bytes)
{
	for (;;) {
		ssize_t size = write(fd, bytes.data, bytes.size);
		if (size > 0)
			return size;
		if (size == 0)
			return -EIO;
		if (errno != EAGAIN && errno != EINTR)
			return -errno;
		if (errno == EAGAIN && worker_is_cancelled())
			return -ETIMEDOUT;
		poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, CANCEL_CHECK_MS);
	}
}

// The size of the packets that are whole within the first `size` bytes of a Trace.
static size_t whole_size(struct span trace, size_t size)
{
	size_t whole = 0;
	FOR_EACH_FIELD(packet, ((struct span){ trace.data, size }))
		whole += packet->whole.size;
	return whole;
}

// Takes the last bytes off the file, if that is possible.
static bool take_back(int fd, size_t size)
{
	off_t end = lseek(fd, -(off_t)size, SEEK_CUR);
	return end >= 0 && ftruncate(fd, end) == 0;
}

// Writes as many of the Trace's packets as may and can be written, and returns their size.
static size_t write_packets(struct output_chain *chain, struct span trace)
{
	if (chain->max_size && chain->size + trace.size > chain->max_size) {
		trace.size = whole_size(
			trace, (size_t)(chain->max_size - MIN(chain->max_size, chain->size)));
		chain->is_at_max = true;
	}
	size_t done = chain->fd == OUTPUT_ONLY_MEASURES ? trace.size : 0;
	while (done < trace.size && !chain->error) {
		struct span rest = span_from(trace, done);
		if (!chain->is_regular_file)
			rest.size = MIN(rest.size, PIPE_WRITE_BYTES);
		ssize_t size = WAIT_FOR(write_some(chain->fd, rest));
		if (size < 0)
			chain->error = (int)size;
		else
			done += (size_t)size;
	}

	size_t whole = chain->error ? whole_size(trace, done) : done;
	if (whole < done && WAIT_FOR(take_back(chain->fd, done - whole)))
		done = whole;
	chain->size += done;
	return whole;
}

static void compress(struct compression compression, struct span trace, struct buffer_sink *packed)
{
	AUTO(compressing_sink_deinit) struct compressing_sink compressor;
	compressing_sink_init(&compressor, compression, &packed->sink);
	FOR_EACH_FIELD(packet, trace)
		sink_write(&compressor.sink, packet->bytes);
	compressing_sink_flush(&compressor);
}

static void apply_filter(const struct trace_filter *filter, struct span trace,
			 struct buffer *filtered)
{
	AUTO(buffer_deinit) struct buffer kept = { 0 };
	FOR_EACH_FIELD(packet, trace) {
		kept.size = 0;
		if (trace_filter_packet(filter, packet->bytes, &kept) && kept.size)
			trace_append(filtered, &(struct span){ kept.data, kept.size }, 1);
	}
}

// The size of the first packets of a Trace, of which the filter leaves `filtered_size`.
static size_t size_before_filter(const struct trace_filter *filter, struct span trace,
				 size_t filtered_size)
{
	AUTO(buffer_deinit) struct buffer filtered = { 0 };
	size_t size = 0;
	FOR_EACH_FIELD(packet, trace) {
		apply_filter(filter, packet->whole, &filtered);
		if (filtered.size > filtered_size)
			break;
		size += packet->whole.size;
	}
	return size;
}

// The size of the first packets of a Trace that compress into one.
static size_t next_batch_size(struct span trace)
{
	size_t size = 0;
	FOR_EACH_FIELD(packet, trace) {
		if (size && size + packet->whole.size > COMPRESSED_BATCH_BYTES)
			return size;
		size += packet->whole.size;
	}
	return trace.size;
}

// As write_packets, for one batch.
static size_t write_encoded(struct output_chain *chain, struct span batch)
{
	struct span trace = batch;
	AUTO(buffer_deinit) struct buffer filtered = { 0 };
	if (chain->encoding.filter) {
		apply_filter(chain->encoding.filter, trace, &filtered);
		trace = span_of(&filtered);
	}
	struct buffer_sink packed;
	buffer_sink_init(&packed);
	if (chain->encoding.compression.codec) {
		worker_begin_wait();
		compress(chain->encoding.compression, trace, &packed);
		worker_end_wait();
		trace = span_of(&packed.trace);
	}
	size_t size = write_packets(chain, trace);
	size_t taken = size == trace.size ? batch.size : 0;
	if (size < trace.size && !chain->encoding.compression.codec)
		taken = size_before_filter(chain->encoding.filter, batch, size);
	buffer_deinit(&packed.trace);
	return taken;
}

static bool is_closed(const struct output_chain *chain)
{
	return chain->error || chain->is_at_max;
}

static void write_trace(struct output_chain *chain, struct span trace)
{
	size_t done = 0;
	while (done < trace.size && !is_closed(chain)) {
		struct span rest = span_from(trace, done);
		if (chain->encoding.compression.codec || chain->encoding.filter)
			done += write_encoded(chain,
					      (struct span){ rest.data, next_batch_size(rest) });
		else
			done += write_packets(chain, rest);
	}
	if (chain->on_batch && trace.size)
		chain->on_batch(chain->context, (struct span){ trace.data, done },
				span_from(trace, done));
}

int output_chain_flush(struct output_chain *chain)
{
	write_trace(chain, span_of(&chain->batch));
	chain->batch.size = 0;
	return chain->error;
}

int output_chain_write(struct output_chain *chain, struct span trace)
{
	output_chain_flush(chain);
	write_trace(chain, trace);
	return chain->error;
}

static bool add_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct output_chain *chain = (struct output_chain *)sink;
	bool compresses = chain->encoding.compression.codec;
	size_t limit = compresses ? COMPRESSED_BATCH_BYTES : PLAIN_BATCH_BYTES;
	if (compresses && chain->batch.size + spans_size(pieces, count) > limit)
		output_chain_flush(chain);
	trace_append(&chain->batch, pieces, count);
	if (chain->batch.size >= limit || is_closed(chain))
		output_chain_flush(chain);
	return !is_closed(chain);
}

void output_chain_init(struct output_chain *chain, int fd, const struct trace_encoding *encoding)
{
	struct stat status;
	*chain = (struct output_chain){
		.sink.write = add_packet,
		.fd = fd,
		.is_regular_file = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode),
	};
	if (encoding)
		chain->encoding = *encoding;
	trace_filter_share(chain->encoding.filter);
}

void output_chain_use_filter(struct output_chain *chain, struct trace_filter *filter)
{
	if (!trace_filter_share(filter))
		return;
	trace_filter_release(chain->encoding.filter);
	chain->encoding.filter = filter;
}

void output_chain_deinit(struct output_chain *chain)
{
	trace_filter_release(TAKE_PTR(chain->encoding.filter));
	buffer_deinit(&chain->batch);
}

uint64_t output_chain_max_size(const struct output_chain *chain)
{
	size_t size = chain->batch.size;
	// Compression makes incompressible data slightly larger, and adds a header.
	if (chain->encoding.compression.codec && size)
		size += size / 256 + 128;
	return chain->size + size;
}
