// The packets that the service itself adds to a trace, kept until the trace is read.
#pragma once

#include <stdint.h>

#include "wire/sink.h"

struct session;

// Only the latest ones of each kind are kept.
enum note_kind {
	NOTE_LASTING,
	NOTE_CLOCKS,
	NOTE_FLUSH,
	NOTE_TRIGGER,
};

// A zeroed struct is empty.
struct notes {
	struct note *items;
	size_t count;
	bool wrote_opening;
	uint64_t clocks_ms, marker_ms, stats_ms; // when each was last done; 0 for never
};

void notes_deinit(struct notes *notes);
// For a clone. The triggers move to it. With `only_unwritten` it continues what has been read.
void notes_copy(struct notes *to, struct notes *from, bool only_unwritten);

void notes_remove(struct notes *notes, enum note_kind kind);

// `event` is a TRACING_SERVICE_EVENT_* number.
void notes_add_event(struct session *session, enum note_kind kind, uint32_t event);
// `field` of a TracePacket is to hold the message.
void notes_add(struct session *session, enum note_kind kind, uint32_t field, struct span message,
	       uint64_t boot_ns);
void notes_add_clocks(struct session *session);
// Does that if the config's interval has passed, so that it needs no timer.
void notes_refresh_clocks(struct session *session);

// What goes before and after the data of one read pass.
void notes_write_before(struct session *session, struct packet_sink *sink);
void notes_write_after(struct session *session, struct packet_sink *sink, bool is_final);
