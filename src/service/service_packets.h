// The packets that the service itself adds to a trace, kept until the trace is read.
#pragma once

#include <stdint.h>

#include "service/model.h"
#include "wire/sink.h"

// Only the latest ones of each kind are kept.
enum service_packet_kind {
	SERVICE_PACKET_LASTING,
	SERVICE_PACKET_CLOCKS,
	SERVICE_PACKET_FLUSH,
	SERVICE_PACKET_TRIGGER,
};

void service_packets_deinit(struct service_packets *packets);
// For a clone. The triggers move to it. With `only_unwritten` it continues what has been read.
void service_packets_copy(struct service_packets *to, struct service_packets *from,
			  bool only_unwritten);

void service_packets_remove(struct service_packets *packets, enum service_packet_kind kind);

// `event` is a TRACING_SERVICE_EVENT_* number.
void service_packets_add_event(struct session *session, enum service_packet_kind kind,
			       uint32_t event);
// `field` of a TracePacket is to hold the message.
void service_packets_add(struct session *session, enum service_packet_kind kind, uint32_t field,
			 struct span message, uint64_t boot_ns);
void service_packets_add_clocks(struct session *session);
// Does that if the config's interval has passed, so that it needs no timer.
void service_packets_refresh_clocks(struct session *session);

// What goes before and after the data of one read pass.
void service_packets_write_before(struct session *session, struct packet_sink *sink);
void service_packets_write_after(struct session *session, struct packet_sink *sink, bool is_final);
