// The threads that are blocked, each with the stack at which it blocked. A wait is written when its
// thread runs again.
#pragma once

#include "stacks/sample_writer.h"

enum {
	WAITS_MAX = 1 << 14
};

// Set the first member, and zero the rest.
struct waits {
	struct sample_writer *writer;
	struct map by_tid;
	uint64_t dropped;    // waits whose end was missed
	uint64_t over_limit; // waits that began while there were WAITS_MAX
	uint64_t cut;	     // written waits whose stacks are cut
	struct stack stack;  // of the one being written
};

void waits_deinit(struct waits *waits);

void waits_begin(struct waits *waits, const struct sample *sample);
// Takes a context switch. A wait begins just before its thread leaves the CPU.
void waits_switch(struct waits *waits, uint32_t tid, bool is_leaving, uint64_t time);
// Writes each wait up to that time, from which it goes on as a new one.
void waits_flush(struct waits *waits, uint64_t time);
// For when switches have been lost.
void waits_drop_all(struct waits *waits);
