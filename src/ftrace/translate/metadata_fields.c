#include "ftrace/translate/metadata_fields.h"

#include "base/syscalls.h"
#include "ftrace/translate/field_encoders.h"

void metadata_fields_collect(struct ftrace_metadata *metadata, const struct plan *plan,
			     const uint8_t *record, bool big_endian)
{
	// An event's inodes belong to its first device. A result above INT32_MAX is an error.
	uint64_t device = 0, syscall = 0;
	FOR_EACH(field, plan->metadata_fields, plan->metadata_field_count) {
		uint64_t value = number_load(&field->number, record, big_endian);
		if (LIKELY(field->kind == METADATA_FIELD_TASK))
			ftrace_metadata_add(metadata, METADATA_TASK, value, 0);
		else if (field->kind == METADATA_FIELD_DEVICE && !device)
			device = device_for_user_space(value);
		else if (field->kind == METADATA_FIELD_INODE && device && value)
			ftrace_metadata_add(metadata, METADATA_INODE, value, device);
		else if (field->kind == METADATA_FIELD_SYSCALL)
			syscall = value;
		else if (field->kind == METADATA_FIELD_RESULT && value <= INT32_MAX &&
			 syscall_returns_descriptor(syscall))
			ftrace_metadata_add(metadata, METADATA_DESCRIPTOR, value,
					    plan_load_pid(plan, record, big_endian));
	}
}
