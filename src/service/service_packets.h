// The packets that the service itself adds to a trace: the config, clock snapshots, lifecycle
// events, triggers and statistics. Those that record a moment are queued in the session until it is
// read. The others are made during the read. The config's builtin_data_sources can turn most of
// them off.
#pragma once

#include <stdint.h>

#include "service/model.h"
#include "wire/sink.h"

// The queue keeps only the latest 256 packets of each kind, so that a frequent kind cannot push out
// a rare one.
enum service_packet_kind {
	SERVICE_PACKET_LASTING, // stays after it has been written, because a later clone needs it
	SERVICE_PACKET_CLOCKS,
	SERVICE_PACKET_FLUSH,
	SERVICE_PACKET_SLOW_FLUSH, // only of the latest flush
	SERVICE_PACKET_TRIGGER,
	SERVICE_PACKET_SESSION, // of another session
	SERVICE_PACKET_CLONE,	// only for the clone that is being made
};

void service_packets_deinit(struct service_packets *packets);
// Copies the queue for a clone. With `only_unwritten`, the clone continues its original's file, and
// does not repeat what is there. Otherwise the trigger packets move to the clone, so that the next
// clone does not have them too.
void service_packets_copy(struct service_packets *to, struct service_packets *from,
			  bool only_unwritten);
void service_packets_remove(struct service_packets *packets, enum service_packet_kind kind);

// Queues a TracePacket that holds `message` as `field`. A time of 0 is left out.
void service_packets_add(struct session *session, enum service_packet_kind kind, uint32_t field,
			 struct span message, uint64_t boot_ns);
// `event` is a TRACING_SERVICE_EVENT_* number.
void service_packets_add_event(struct session *session, enum service_packet_kind kind,
			       uint32_t event);
// Queues a clock snapshot.
void service_packets_add_clocks(struct session *session);
// Queues one if the config's snapshot_interval_ms has passed. Each commit and each read calls this,
// so an idle session needs no timer.
void service_packets_refresh_clocks(struct session *session);

// Write the packets that go before and after the producers' data in one read pass.
void service_packets_write_before(struct session *session, struct packet_sink *sink);
void service_packets_write_after(struct session *session, struct packet_sink *sink, bool is_final);
