// The triggers of `record --stop-on`, which make the recording a flight recorder of one snapshot.
#pragma once

#include "base/failure.h"
#include "base/string_list.h"
#include "standing.pb-c.h"

// Each text is a setting of a flight recorder, such as `slow_call { ... }`, or one of the words
// `crash` and `pressure`, or else a kernel event. The caller frees the result with message_free.
int stop_triggers_parse(const struct strings *texts, Pb__StandingSession__FlightRecorder **out,
			struct failure *err);
