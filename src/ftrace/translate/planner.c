#include "ftrace/translate/planner.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/translate/known_events.h"
#include "ftrace/translate/plan_builder.h"
#include "ftrace/translate/plan_described.h"
#include "wire/writer.h"

enum {
	MAX_REPEATS = 64 // elements of an array that fills a repeated field; each becomes a step
};

static void add_repeated(struct builder *b, const struct field_access *array, const char *name,
			 uint32_t number)
{
	struct field_access element = field_element_of(array);
	for (; element.offset < array->offset + array->size; element.offset += element.size)
		builder_add_field(b, element, name, number);
}

// Returns true, and the offset of the comm, if the fields are laid out as compact_layout needs.
static bool find_task(struct builder *b, const char *comm_name, const char *pid_name,
		      const char *prio_name, uint32_t *offset)
{
	const struct field_format *comm = format_field(b->format, comm_name);
	uint32_t pid, prio;
	if (!comm || comm->size != COMM_SIZE ||
	    builder_access(b, comm).type != FIELD_FIXED_STRING ||
	    !builder_find_offset(b, pid_name, 4, &pid) ||
	    !builder_find_offset(b, prio_name, 4, &prio))
		return false;
	*offset = comm->offset;
	return pid == comm->offset + comm->size && prio == pid + 4;
}

static void plan_compact(struct builder *b)
{
	struct compact_layout *compact = &b->plan->compact;
	struct field_access state, cpu;
	if (format_is(b->format, "sched", "sched_switch")) {
		if (find_task(b, "next_comm", "next_pid", "next_prio", &compact->comm) &&
		    builder_find_number(b, "prev_state", &state)) {
			compact->kind = COMPACT_SWITCH;
			compact->state_or_cpu = number_step_of(&state);
		} else {
			b->plan->cannot_be_compact = true;
		}
	} else if (format_is(b->format, "sched", "sched_waking") &&
		   find_task(b, "comm", "pid", "prio", &compact->comm) &&
		   builder_find_number(b, "target_cpu", &cpu) && cpu.size == 4 &&
		   builder_find_offset(b, "common_flags", 1, &compact->flags)) {
		compact->kind = COMPACT_WAKING;
		compact->state_or_cpu = number_step_of(&cpu);
	}
}

static bool can_fill(const struct field_access *access, const struct known_field *place)
{
	if (place->target == TO_REPEATED && access->size > MAX_REPEATS * access->element_size)
		return false;
	return place->target & field_types[access->type].targets;
}

// Plans an event that has a Perfetto message. Like plan_kprobe, returns the event's field number in
// FtraceEvent.
static uint32_t plan_message(struct builder *b, const struct known_event *known)
{
	FOR_EACH(field, b->format->fields, b->format->field_count) {
		bool repeats_a_name = field != format_field(b->format, field->name);
		if (field_is_common(field) || repeats_a_name)
			continue;
		const struct known_field *place = known_field_find(known, field->name);
		struct field_access access = builder_access(b, field);
		const struct field_type_info *type = &field_types[access.type];
		if (!place) {
			strings_add(&b->plan->left_out, field->name);
		} else if (!can_fill(&access, place)) {
			strings_addf(&b->plan->left_out, "%s (now a %s)", field->name, type->name);
		} else if (place->target == TO_REPEATED) {
			add_repeated(b, &access, field->name, place->number);
		} else {
			access.target = place->target;
			builder_add_field(b, access, field->name, place->number);
		}
	}
	// Some kernels give task_rename no pid field, and Perfetto would then rename thread 0.
	struct field_access pid;
	if (format_is(b->format, "task", "task_rename") && !format_field(b->format, "pid") &&
	    builder_find_number(b, "common_pid", &pid))
		builder_add_field(b, pid, "pid", known_field_find(known, "pid")->number);
	plan_compact(b);
	return known->number;
}

static uint32_t plan_kprobe(struct builder *b)
{
	wire_string(&b->plan->literal, KPROBE_EVENT_NAME, b->request->kprobe_function);
	wire_int(&b->plan->literal, KPROBE_EVENT_TYPE, b->request->kprobe_type);
	return FTRACE_EVENT_KPROBE_EVENT;
}

static void add_metadata_field(struct plan *plan, const struct field_access *field,
			       enum metadata_field_kind kind)
{
	*APPEND(plan->metadata_fields, plan->metadata_field_count) =
		(struct metadata_field){ number_step_of(field), kind };
}

static void add_metadata_fields_by_trait(struct builder *b, unsigned trait,
					 enum metadata_field_kind kind)
{
	FOR_EACH(field, b->format->fields, b->format->field_count) {
		struct field_access access = builder_access(b, field);
		// Metadata must not raise min_size, or a record that is long enough for the message
		// would be refused.
		if (field_has_trait(&access, trait) && access.type != FIELD_COMMON_PID &&
		    access.offset + access.size <= b->plan->min_size)
			add_metadata_field(b->plan, &access, kind);
	}
}

static void plan_metadata_fields(struct builder *b)
{
	struct field_access number, result;
	if (format_is(b->format, "task", "task_rename") &&
	    (builder_find_number(b, "pid", &number) ||
	     builder_find_number(b, "common_pid", &number)))
		add_metadata_field(b->plan, &number, METADATA_FIELD_RENAME);
	add_metadata_fields_by_trait(b, TASK, METADATA_FIELD_TASK);
	add_metadata_fields_by_trait(b, DEVICE, METADATA_FIELD_DEVICE);
	add_metadata_fields_by_trait(b, INODE, METADATA_FIELD_INODE);

	if (format_is(b->format, "raw_syscalls", "sys_exit") &&
	    builder_find_number(b, "id", &number) && builder_find_number(b, "ret", &result)) {
		add_metadata_field(b->plan, &number, METADATA_FIELD_SYSCALL);
		add_metadata_field(b->plan, &result, METADATA_FIELD_RESULT);
	}
}

// The fast path applies no filter, and reads the pid at a fixed offset. It takes the short records
// that hold min_size bytes; the type of a short record is its size in 32-bit words.
static uint32_t fast_types(const struct plan *plan)
{
	if (plan->event_filter || !plan->pid_mask || plan->pid_offset != PLAN_FAST_PID_OFFSET)
		return 0;
	uint32_t types = 0;
	for (uint32_t type = PAGE_MAX_SHORT_TYPE; 4 * type >= plan->min_size; type--)
		types |= 1U << type;
	return types;
}

int plan_create(struct plan **out, const struct event_format *format,
		const struct page_layout *layout, const struct plan_request *request,
		struct failure *err)
{
	struct plan *plan = xcalloc(1, sizeof(*plan));
	AUTO_FREE struct field_access *accesses = xcalloc(format->field_count, sizeof(*accesses));
	for (size_t i = 0; i < format->field_count; i++)
		accesses[i] = field_classify(format, &format->fields[i], layout);
	struct builder b = { plan, format, layout, request, accesses };
	plan->name = xasprintf("%s/%s", format->group, format->name);
	plan->event_filter = request->event_filter;
	// A hypervisor's events have no pid.
	if (builder_find_offset(&b, "common_pid", 4, &plan->pid_offset))
		plan->pid_mask = UINT32_MAX;
	FOR_EACH(declaration, format->unreadable.items, format->unreadable.count)
		strings_addf(&plan->left_out, "\"%s\" (names no field)", *declaration);

	const struct known_event *known = known_event_find(format->group, format->name);
	uint32_t number;
	if (request->encoding == ENCODING_KPROBE)
		number = plan_kprobe(&b);
	else if (request->encoding == ENCODING_MESSAGE && known)
		number = plan_message(&b, known);
	else
		number = plan_self_described(&b);
	plan->tag = builder_tag(number, false, &plan->tag_size);
	if (plan->literal.size || plan->labelled_count)
		builder_add_step(plan, (struct step){ .operation = OP_LABELLED });
	builder_add_step(plan, (struct step){ .operation = OP_END });
	plan->output_bound += plan->literal.size + 2 * (uint64_t)FRAMING_BOUND;
	plan_metadata_fields(&b);
	plan->fast_types = fast_types(plan);

	if (plan->output_bound > PLAN_MAX_EVENT_BYTES) {
		plan_destroy(plan);
		return refuse(err, "%s/%s: one event could take more than %d MiB", format->group,
			      format->name, PLAN_MAX_EVENT_BYTES >> 20);
	}
	*out = plan;
	return 0;
}
