// Turns CTF events into Perfetto packets: instants or slices on the track of a thread or a stream,
// or the ftrace events that LTTng's kernel events stand for. Events must come in order of time.
//
//   mapper.c            decides once what each class of events becomes, and dispatches
//   mapper_kernel.c     LTTng's kernel events
//   mapper_message.c    the fields of those that become ftrace messages
//   mapper_functions.c  LTTng-UST's function entries and exits
//   mapper_libraries.c  LTTng-UST's events of the dynamic loader
//   mapper_state.c      what those share: the threads, and writing a track event
//
// A mapper is never freed: see convert/ctf/streams.h. Nothing here fails; if the sink refuses a
// packet, the conversion is marked as stopped.
#pragma once

#include "convert/ctf/mapper_state.h"

struct mapper *mapper_create(struct conversion *conversion, uint32_t machine_id);

// Initializes `stream`. Streams with the same name and the same key share a track.
void mapper_begin_stream(struct mapper *mapper, struct ctf_stream *stream, const bt_trace *trace,
			 const char *name, uint64_t key);
// `context` is the packet's, and may be NULL.
void mapper_begin_packet(struct mapper *mapper, struct ctf_stream *stream, const bt_field *context);
void mapper_add_event(struct mapper *mapper, struct ctf_stream *stream, const bt_event *event,
		      uint64_t time);
// Either count is 0 if it is not known.
void mapper_add_loss(struct mapper *mapper, struct ctf_stream *stream, uint64_t time,
		     uint64_t events, uint64_t packets);
// Writes all that is still held back, and logs what was left out.
void mapper_finish(struct mapper *mapper);
