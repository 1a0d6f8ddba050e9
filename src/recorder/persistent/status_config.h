// The config in force, as `traceferry status` shows it: both the recorder's reply and the output.
#pragma once

#include "output/budget.h"
#include "recorder/persistent/plan_set.h"

// Appends fields of a StatusResponse. `refusal` is that of the latest reload, and may be empty.
void status_config_describe(const struct plan_set *config, struct budget *budget,
			    const char *refusal, struct buffer *out);
// Appends the text of each file, after a comment with its path.
void status_config_write_files(const struct plan_set *config, struct buffer *out);

// These take a StatusResponse. The first appends lines, and the second a member of an open object.
void status_config_write_text(struct span response, struct buffer *out);
void status_config_write_json(struct span response, struct buffer *out);
