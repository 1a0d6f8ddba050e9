#include "ftrace/translate/plan.h"

#include <stdlib.h>

static void free_steps(struct field_step *steps, size_t count)
{
	FOR_EACH(step, steps, count) {
		free(step->name);
		buffer_deinit(&step->label);
	}
	free(steps);
}

void plan_destroy(struct plan *plan)
{
	if (!plan)
		return;
	free(plan->steps);
	free_steps(plan->fields, plan->field_count);
	free_steps(plan->labelled, plan->labelled_count);
	free(plan->metadata_fields);
	buffer_deinit(&plan->literal);
	buffer_deinit(&plan->descriptor);
	buffer_deinit(&plan->print_format);
	free(plan->name);
	free(plan);
}
