#include "ftrace/translate/planner.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/translate/plan_builder.h"
#include "ftrace/translate/plan_described.h"
#include "ftrace/translate/plan_message.h"
#include "wire/writer.h"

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
	add_metadata_fields_by_trait(b, TASK, METADATA_FIELD_TASK);
	add_metadata_fields_by_trait(b, DEVICE, METADATA_FIELD_DEVICE);
	add_metadata_fields_by_trait(b, INODE, METADATA_FIELD_INODE);

	if (format_is(b->format, "raw_syscalls", "sys_exit") &&
	    builder_find_number(b, "id", &number) && builder_find_number(b, "ret", &result)) {
		add_metadata_field(b->plan, &number, METADATA_FIELD_SYSCALL);
		add_metadata_field(b->plan, &result, METADATA_FIELD_RESULT);
	}
}

// The fast path applies no filter, and reads the pid and the flags at fixed offsets. It takes the
// short records that hold min_size bytes; the type of a short record is its size in 32-bit words.
static uint32_t fast_types(const struct plan *plan)
{
	if (plan->event_filter || !plan->pid_mask || !plan->context_mask ||
	    plan->pid_offset != PLAN_FAST_PID_OFFSET)
		return 0;
	uint32_t types = 0;
	for (uint32_t type = PAGE_MAX_SHORT_TYPE; 4 * type >= plan->min_size; type--)
		types |= 1U << type;
	return types;
}

static void plan_print_format(const struct builder *b)
{
	const struct event_format *format = b->format;
	struct buffer *out = &b->plan->print_format;
	if (!format->print_format || b->request->encoding == ENCODING_KPROBE)
		return;
	size_t begun = wire_begin(out, TRACE_PACKET_PRINT_FORMAT);
	wire_string(out, PRINT_FORMAT_GROUP, format->group);
	wire_string(out, PRINT_FORMAT_NAME, format->name);
	wire_string(out, PRINT_FORMAT_TEXT, format->print_format);
	for (size_t i = 0; i < format->field_count; i++)
		if (field_has_trait(&b->accesses[i], DEVICE))
			wire_string(out, PRINT_FORMAT_DEVICE_FIELD, format->fields[i].name);
	wire_uint(out, PRINT_FORMAT_HAS_USER_DEVICES, b->request->encoding != ENCODING_VERBATIM);
	wire_end(out, begun);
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
	uint32_t flags_offset;
	if (builder_find_offset(&b, "common_flags", 1, &flags_offset) &&
	    flags_offset == PLAN_FLAGS_OFFSET)
		plan->context_mask = CONTEXT_BITS;
	plan_print_format(&b);

	const struct known_event *known = known_event_find(format->group, format->name);
	uint32_t number;
	if (request->encoding == ENCODING_KPROBE)
		number = plan_kprobe(&b);
	else if (request->encoding == ENCODING_MESSAGE && known)
		number = plan_message(&b, known);
	else
		number = plan_self_described(&b);
	plan->tag = builder_tag(number, false, &plan->message_at);
	plan->message_at++;
	if (plan->literal.size || plan->labelled_count)
		builder_add_step(plan, (struct step){ .operation = OP_LABELLED });
	builder_add_step(plan, (struct step){ .operation = OP_END });
	plan->output_bound += plan->literal.size + 2 * (uint64_t)FRAMING_BOUND;
	plan_metadata_fields(&b);
	buffer_trim(&plan->descriptor);
	buffer_trim(&plan->print_format);
	plan->fast_types = fast_types(plan);

	if (plan->output_bound > PLAN_MAX_EVENT_BYTES) {
		plan_destroy(plan);
		return refuse(err, "%s/%s: one event could take more than %d MiB", format->group,
			      format->name, PLAN_MAX_EVENT_BYTES >> 20);
	}
	*out = plan;
	return 0;
}
