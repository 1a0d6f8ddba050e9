// The decoder's part for the samples of a profiler.
#pragma once

#include "reader/decoder_state.h"

// The body of a RECORD_STACK_SAMPLE is a named record, whose uuid is the stack's number and these
// bits. With either of the last two, the first argument is the sample's weight in nanoseconds.
#define SAMPLE_HAS_STACK (UINT64_C(1) << 32)
#define SAMPLE_IS_OF_TIME (UINT64_C(1) << 33)
#define SAMPLE_IS_OF_WAIT (UINT64_C(1) << 34)

// Makes a record of a PerfSample or a StackSample, by the number of its field in the packet. The
// decoder must have a sorter.
void decode_stack_sample(struct decoder *decoder, uint32_t number, struct span sample,
			 struct record record);
