#include "probe/values/scope.h"

#include <stdlib.h>

#include "base/text.h"

void variable_scope_deinit(struct variable_scope *scope)
{
	FOR_EACH(variable, scope->variables, scope->count)
		free(variable->place.pieces);
	free(scope->variables);
	*scope = (struct variable_scope){ 0 };
}

const struct variable *variable_scope_find(const struct variable_scope *scope, const char *name)
{
	for (size_t i = scope->count; i--;)
		if (text_equal(or_empty(scope->variables[i].name), name))
			return &scope->variables[i];
	return NULL;
}
