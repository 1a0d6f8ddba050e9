// What the readers of all kinds of input share. Each turns its input into Perfetto packets.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/failure.h"
#include "base/string_list.h"
#include "reader/boots.h"
#include "reader/event_numbers.h"
#include "reader/repeats.h"
#include "wire/sink.h"

enum convert_purpose {
	FOR_PERFETTO,
	// The other two are for our own event reader. They keep every field of a kernel page as it
	// was recorded, and say up to which time the packets are complete.
	FOR_ANALYSIS, // LTTng's events become scheduling and slices, as for Perfetto
	FOR_LISTING,  // LTTng's events stay as they are
};

struct convert_options {
	enum convert_purpose purpose;
	struct strings self_describe; // patterns of the events to write in self-described form
	struct strings symbol_folders;
	bool compact_sched, old_generic;
	bool shows_progress;
	bool needs_times;	   // the output cannot hold ticks
	uint64_t ticks_per_second; // of a trace clock whose input does not say; 0 if unknown
};

struct packet_consumer {
	struct packet_sink *sink; // refusing a packet stops the conversion
	// A Perfetto file is read twice, and this gets every packet of the first pass. It returns
	// the time of the packet's earliest event, or UINT64_MAX. It may be NULL.
	uint64_t (*prescan)(struct packet_sink *sink, struct span packet);
};

// One run over all the inputs. Set the first three members, and zero the rest.
//
// The inputs are made of parts. A part is one recording: an input, a trace among several that were
// joined in one file, or the buffers of a trace.dat that share a clock.
struct conversion {
	const struct convert_options *options;
	struct packet_consumer consumer;
	// Also gets the packets of a Perfetto trace that is being written, as our reader would, if
	// it has several parts or is to get symbols. May be NULL.
	struct packet_sink *checker;
	bool counts_from_boot; // leave out offsets to the date, for the sake of other inputs
	// The parts from here on have one clock even if they are of several machines: the date, or
	// the clock of a virtual machine's host.
	bool shares_clock;
	bool is_last_input;
	bool has_several_parts; // as far as is known
	uint32_t sequence_count, part_count;
	struct boots boots;
	struct repeats repeats;
	struct event_numbers event_numbers;
	struct map thread_tracks; // from thread_track_key to the uuid that an input has for it
	// The indexes of the patterns in self_describe that have matched an event.
	struct map matched_patterns;
	struct buffer joined, rewritten; // scratch space

	uint64_t events, copied_packets; // the packets are those of Perfetto traces
	size_t cpu_count;
	bool damaged; // part of an input was unusable; the log says which
	uint64_t damage_count;
	bool stopped; // the sink has refused a packet
	uint64_t progress_due_ns;
	bool has_shown_progress;
};

void conversion_deinit(struct conversion *conversion);

// Begins a part, and returns the boot that it belongs to, which lasts until the next call. Returns
// NULL after a failure.
const struct boot *conversion_begin_part(struct conversion *conversion, const struct boot *boot,
					 const char *path, struct failure *err);
// The two halves of that, for a part that is read twice. The first returns NULL after a failure,
// and the second appends the packet that announces a part.
const struct boot *conversion_find_boot(struct conversion *conversion, const struct boot *boot,
					const char *path, struct failure *err);
void write_part(struct buffer *packet, uint32_t number, uint32_t machine_id, const char *path,
		bool shares_clock);
// Passes on such a packet, which is never written to a file.
void conversion_announce(struct conversion *conversion, struct span packet);

static inline uint64_t thread_track_key(uint32_t machine_id, uint32_t tid)
{
	return (uint64_t)machine_id << 32 | tid;
}

// A sink that stamps its packets with a sequence id of its own and with its machine, as a service
// would.
struct sequence {
	struct packet_sink sink;
	struct conversion *conversion;
	uint32_t id, machine_id;
};

void sequence_init(struct sequence *sequence, struct conversion *conversion, uint32_t machine_id);

// Writes a packet that already has its sequence id. Returns false once the conversion has stopped.
bool conversion_write(struct conversion *conversion, const struct span *pieces, size_t count);
// Promises that no further event of this input is earlier than `time`, so that the event reader can
// hand out what came before. This does nothing if there are several parts.
void conversion_advance(struct conversion *conversion, uint64_t time);

// Logs a warning about a damaged input, up to a limit, and sets `damaged`.
PRINTF_LIKE(2, 3) void conversion_damage(struct conversion *conversion, const char *format, ...);

// Shows the progress on standard error, a few times a second. If `total` is 0, `done` counts
// events.
void conversion_progress(struct conversion *conversion, uint64_t done, uint64_t total);
void conversion_end_progress(struct conversion *conversion);
