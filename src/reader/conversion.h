// What the readers of all kinds of input share. Each turns its input into Perfetto packets.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/failure.h"
#include "base/string_list.h"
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
	bool compact_sched, old_generic;
	bool shows_progress;
};

struct packet_consumer {
	struct packet_sink *sink; // refusing a packet stops the conversion
	// Unless the purpose is FOR_PERFETTO, a Perfetto file is read twice, and this gets every
	// packet of the first pass. It returns the time of the packet's earliest event, or
	// UINT64_MAX.
	uint64_t (*prescan)(struct packet_sink *sink, struct span packet);
};

// One run over all the inputs. Set the first two members, and zero the rest.
struct conversion {
	const struct convert_options *options;
	struct packet_consumer consumer;
	bool counts_from_boot; // leave out offsets to the date, for the sake of other inputs
	bool is_last_input;
	uint32_t sequence_count;

	uint64_t events, copied_packets; // the packets are those of Perfetto traces
	size_t cpu_count;
	bool damaged; // part of an input was unusable; the log says which
	uint64_t damage_count;
	bool stopped; // the sink has refused a packet
	uint64_t progress_due_ns;
	bool has_shown_progress;
};

// A sink that stamps its packets with a sequence id of its own, as a service would.
struct sequence {
	struct packet_sink sink;
	struct conversion *conversion;
	uint32_t id;
};

void sequence_init(struct sequence *sequence, struct conversion *conversion);

// Writes a packet that already has its sequence id. Returns false once the conversion has stopped.
bool conversion_write(struct conversion *conversion, const struct span *pieces, size_t count);
// Promises that no further event of this input is earlier than `time`, so that the event reader can
// hand out what came before. This does nothing until the last input.
void conversion_advance(struct conversion *conversion, uint64_t time);

// Logs a warning about a damaged input, up to a limit, and sets `damaged`.
PRINTF_LIKE(2, 3) void conversion_damage(struct conversion *conversion, const char *format, ...);

// Shows the progress on standard error, a few times a second. If `total` is 0, `done` counts
// events.
void conversion_progress(struct conversion *conversion, uint64_t done, uint64_t total);
void conversion_end_progress(struct conversion *conversion);

// Perfetto's importer takes the names of system calls from the machine, and the meaning of task
// states from the kernel's release. Either may be NULL.
void write_system_info(struct packet_sink *sink, const char *release, const char *machine);
void write_thread_name(struct packet_sink *sink, uint64_t time, uint32_t tid, struct span name);
void write_thread_group(struct packet_sink *sink, uint64_t time, uint32_t tid, uint32_t pid);
