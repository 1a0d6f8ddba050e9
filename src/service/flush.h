// Asks a session's data sources for all that they hold, and waits for their producers.
#pragma once

#include "service/model.h"

// Perfetto's flags: the initiator, here the service, and the reason.
enum {
	FLUSH_PERIODIC = 0x11,
	FLUSH_FOR_STOP = 0x12,
	FLUSH_FOR_CLONE = 0x13,
	FLUSH_FOR_BUGREPORT = 0x100,
};

struct flush_result {
	struct session *session;
	bool session_lives; // else it is being destroyed
	bool in_time;
	void *context;
	struct pending_reply pending_reply;
};

struct flush_request {
	uint64_t flags;
	uint32_t timeout_ms; // 0 for the config's
	// Called once, and never from within flush_start. May be NULL.
	void (*done)(const struct flush_result *result);
	void *context;
	struct pending_reply pending_reply; // handed back
};

// False, and `done` is not called, if too many flushes are waiting already.
bool flush_start(struct session *session, struct flush_request request);
// Settles the producer's part in that flush and all earlier ones, in every session.
void flush_acknowledge(struct producer_link *producer, uint64_t id);
// No flush will call back with this context.
void flush_forget(struct service *service, const void *context);
void flush_abort_all(struct session *session);
