// Stands in for library_rules.c in a build without libunwind.
#include "stacks/library_rules.h"

int library_rules_load(struct failure *err)
{
	return refuse(err, "this traceferry was built without libunwind");
}

void library_rules_find(const struct elf_file *elf, const struct frame_table *table,
			uint64_t address, bool is_return, struct rule *rule)
{
	(void)elf, (void)table, (void)address, (void)is_return;
	*rule = (struct rule){ 0 };
}
