// What `traceferry info` shows: where a trace is from, what it has recorded, and what it has lost.
#pragma once

#include "account/account.h"
#include "wire/sink.h"

// Must not move.
struct trace_info {
	struct packet_sink sink; // takes the trace's packets
	struct account account;
	struct buffer identities; // an Identity field for each file that went into the trace
	struct buffer inferred;	  // an Identity made from other packets, for a trace that has none
	struct strings causes;	  // of its triggers, as texts
	struct strings sources;
	struct buffer packet;
};

void trace_info_init(struct trace_info *info);
void trace_info_deinit(struct trace_info *info);

void trace_info_write_text(const struct trace_info *info, const char *path,
			   const struct verdict *verdict, struct buffer *out);
void trace_info_write_json(const struct trace_info *info, const char *path,
			   const struct verdict *verdict, struct buffer *out);
