// Asks a session's data sources to commit all that they hold, and waits until their producers have
// acknowledged that, or until a timeout. Either way the session's producers are then scraped.
#pragma once

#include "service/model.h"

// Perfetto's FlushFlags: the reason in bits 0 to 3, the initiator in bits 4 to 7 (1 is the
// service), and the target of a clone in bits 8 to 11.
enum {
	FLUSH_PERIODIC = 0x11,
	FLUSH_FOR_STOP = 0x12,
	FLUSH_FOR_CLONE = 0x13,
	FLUSH_FOR_BUGREPORT = 0x100,
};

struct flush_result {
	struct session *session;
	bool session_is_alive; // false if the flush ends because the session is being destroyed
	bool in_time;	       // every producer has acknowledged, or has gone
	void *context;
	struct pending_reply pending_reply;
};

struct flush_request {
	uint64_t flags;
	uint32_t timeout_ms; // 0 for the config's
	// Called once, and never from within flush_start. May be NULL.
	void (*done)(const struct flush_result *result);
	// These two are only handed back in the result.
	void *context;
	struct pending_reply pending_reply;
	// Data sources that are stopping take no flush. So the flush for a clone of a stopping
	// session waits for the session's end, by which they have written their last data.
	bool is_for_clone;
};

// False, and `done` is not called, if too many flushes are waiting already.
bool flush_start(struct session *session, struct flush_request request);
// Stops waiting for the producer in the flush `id` and in all earlier ones, in every session.
void flush_acknowledge(struct producer_link *producer, uint64_t id);
// The flushes with this context go on, but will not call back.
void flush_cancel_callbacks(struct service *service, const void *context);
// Ends the flushes of a session that is being destroyed, and calls back for each.
void flush_abort_all(struct session *session);
// Call this when the session has ended, to release the flushes that wait for that.
void flush_notice_end(struct session *session);
