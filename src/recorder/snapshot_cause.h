// Why a snapshot is wanted, and the packets that say so in its file.
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/span.h"

struct snapshot_result;
typedef void snapshot_waiter(void *context, const struct snapshot_result *result);

struct snapshot_cause {
	char *name;		 // owned
	char *producer;		 // owned; empty unless the cause is a trigger
	struct buffer details;	 // owned; a TriggerCause, or empty
	struct buffer events;	 // owned; a Trace with what the producer could not hand over
	uint32_t uid;		 // of that producer
	uint32_t delay_ms;	 // how long to go on recording after the cause
	uint64_t time_ns;	 // on the boot clock
	bool is_crash;		 // a watched trigger, or our producer has died or stalled
	snapshot_waiter *waiter; // called exactly once; may be NULL
	void *context;
};

// `hit` is a CloneTriggerHit from the service.
struct snapshot_cause snapshot_cause_of_hit(struct span hit, uint32_t delay_ms);
struct snapshot_cause snapshot_cause_copy(const struct snapshot_cause *cause);
void snapshot_cause_deinit(struct snapshot_cause *cause);

// Its name, and what happened if that is known. The caller frees it.
char *snapshot_cause_describe(const struct snapshot_cause *cause);
// The cause that a snapshot is named for: the first crash, or else the first cause.
const struct snapshot_cause *snapshot_causes_main(const struct snapshot_cause *causes,
						  size_t count);
// Appends to a Trace their events, a packet for each trigger, and one that names the main cause.
void snapshot_causes_write(const struct snapshot_cause *causes, size_t count, struct buffer *trace);
