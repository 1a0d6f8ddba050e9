// Puts an explanation into words, for both the text and the JSON of `explain`. The texts may have
// any bytes of the trace, and the caller frees them.
#pragma once

#include "analysis/explanation.h"
#include "base/units.h"

struct finding {
	const char *cause;	      // as in the JSON
	const struct thread *culprit; // NULL if no other thread is to blame
	char *verdict;
	struct strings limits; // each says what limits the answer, and what to record
};

struct finding finding_of(const struct explanation *explanation);
void finding_deinit(struct finding *finding);

struct phrase explanation_duration(const struct explanation *explanation, uint64_t time);
// The name of the interrupt or the device that a part is about, or NULL.
char *explanation_part_subject(const struct explanation *explanation, const struct time_part *part);
// The thread that it is about besides its own, or NULL.
const struct thread *explanation_part_thread(const struct explanation *explanation,
					     const struct time_part *part);
// A system call, a frequency, a file or a function. A stack is its functions, the innermost first.
char *explanation_detail_name(const struct explanation *explanation, const struct detail *detail);
