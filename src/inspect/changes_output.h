// The text and the JSON of `traceferry diff`.
#pragma once

#include "analysis/changes.h"

struct changes_view {
	const struct changes *changes;
	const struct verdict *verdicts[2];
	size_t top;	      // rows of each measure; one that fails is always shown
	double limit_percent; // infinite for none
};

void changes_write_text(const struct changes_view *view, struct buffer *out);
void changes_write_json(const struct changes_view *view, struct buffer *out);
