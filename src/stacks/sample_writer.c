#include "stacks/sample_writer.h"

#include "base/text.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	// The interned data starts anew after this much of either.
	MAX_SAMPLE_BYTES = 512 << 10,
	MAX_INTERNED_BYTES = 1 << 20,
	MAX_NAME = 512,
};

// The outermost frame of a stack that is cut, so that a flame graph shows it apart.
#define CUT_NAME "[cut]"
static struct code_file no_file = { .id = UINT64_MAX, .path = "" };

void sample_writer_clear(struct sample_writer *writer)
{
	writer->has_begun = false;
	map_deinit(&writer->mappings);
	string_table_deinit(&writer->names);
	string_table_deinit(&writer->path_parts);
	string_table_deinit(&writer->frames);
	string_table_deinit(&writer->callstacks);
	writer->sample_bytes = writer->interned_bytes = 0;
}

static void begin_state(struct sample_writer *writer)
{
	if (writer->sample_bytes > MAX_SAMPLE_BYTES || writer->interned_bytes > MAX_INTERNED_BYTES)
		sample_writer_clear(writer);
	if (writer->has_begun)
		return;
	writer->has_begun = true;
	writer->generation++;
	wire_uint(&writer->packet, TRACE_PACKET_SEQUENCE_FLAGS,
		  TRACE_PACKET_SEQ_INCREMENTAL_STATE_CLEARED);
	wire_span(&writer->packet, TRACE_PACKET_TRACE_PACKET_DEFAULTS, writer->defaults);
	sink_send(writer->sink, &writer->packet);
}

static void send_packet(struct sample_writer *writer, uint64_t time)
{
	struct buffer *packet = &writer->packet;
	wire_uint(packet, TRACE_PACKET_TIMESTAMP, time);
	wire_uint(packet, TRACE_PACKET_SEQUENCE_FLAGS, TRACE_PACKET_SEQ_NEEDS_INCREMENTAL_STATE);
	writer->sample_bytes += packet->size;
	writer->interned_bytes += writer->interned.size;
	if (writer->interned.size)
		wire_span(packet, TRACE_PACKET_INTERNED_DATA, span_of(&writer->interned));
	writer->interned.size = 0;
	sink_send(writer->sink, packet);
}

// Sets *iid, and returns true if the key is new.
static bool intern(struct string_table *table, struct span key, uint64_t *iid)
{
	size_t count = table->count;
	*iid = string_table_add(table, key);
	return *iid > count;
}

static void write_text(struct sample_writer *writer, uint32_t table, uint64_t iid, struct span text)
{
	size_t begun = wire_begin(&writer->interned, table);
	wire_uint(&writer->interned, INTERNED_STRING_IID, iid);
	wire_span(&writer->interned, INTERNED_STRING_STR, text);
	wire_end(&writer->interned, begun);
}

// A mapping has no range, so all processes share it, and their layouts stay out of the trace.
static uint64_t intern_mapping(struct sample_writer *writer, const struct code_file *file)
{
	uint64_t iid = map_get(&writer->mappings, file->id), part_iid;
	if (iid)
		return iid;
	iid = writer->mappings.count + 1;
	map_set(&writer->mappings, file->id, iid);
	struct buffer *fields = &writer->scratch;
	fields->size = 0;
	wire_uint(fields, MAPPING_IID, iid);
	for (const char *rest = file->path; *(rest += strspn(rest, "/"));) {
		struct span part = { rest, strcspn(rest, "/") };
		if (intern(&writer->path_parts, part, &part_iid))
			write_text(writer, INTERNED_DATA_MAPPING_PATHS, part_iid, part);
		wire_uint(fields, MAPPING_PATH_STRING_IDS, part_iid);
		rest += part.size;
	}
	if (file->build_id.size) {
		write_text(writer, INTERNED_DATA_BUILD_IDS, iid, span_of(&file->build_id));
		wire_uint(fields, MAPPING_BUILD_ID, iid);
	}
	if (file->code_count) {
		wire_uint(fields, MAPPING_EXACT_OFFSET, file->code->offset);
		wire_uint(fields, MAPPING_LOAD_BIAS, file->code->address - file->code->offset);
	}
	wire_span(&writer->interned, INTERNED_DATA_MAPPINGS, span_of(fields));
	return iid;
}

static uint32_t intern_frame(struct sample_writer *writer, const struct stack_frame *frame)
{
	uint64_t mapping = intern_mapping(writer, frame->file), name_iid = 0, iid;
	struct span name = { frame->name, strnlen(or_empty(frame->name), MAX_NAME) };
	if (name.size && intern(&writer->names, name, &name_iid))
		write_text(writer, INTERNED_DATA_FUNCTION_NAMES, name_iid, name);
	const uint64_t key[] = { mapping << 32 | name_iid, frame->address };
	if (intern(&writer->frames, (struct span){ key, sizeof(key) }, &iid)) {
		size_t begun = wire_begin(&writer->interned, INTERNED_DATA_FRAMES);
		wire_uint(&writer->interned, FRAME_IID, iid);
		if (name_iid)
			wire_uint(&writer->interned, FRAME_FUNCTION_NAME_ID, name_iid);
		wire_uint(&writer->interned, FRAME_MAPPING_ID, mapping);
		wire_uint(&writer->interned, FRAME_REL_PC, frame->address);
		wire_end(&writer->interned, begun);
	}
	return (uint32_t)iid;
}

// Appends the stack's iid as that field of the packet's open message, unless it has no frames.
static void add_stack(struct sample_writer *writer, const struct stack *stack, uint32_t number)
{
	uint32_t frames[STACK_MAX_FRAMES + 1];
	size_t count = 0;
	if (stack->error)
		frames[count++] =
			intern_frame(writer, &(struct stack_frame){ &no_file, 0, CUT_NAME });
	for (size_t i = stack->count; i--;)
		frames[count++] = intern_frame(writer, &stack->frames[i]);
	if (!count)
		return;
	uint64_t iid;
	if (intern(&writer->callstacks, (struct span){ frames, count * sizeof(*frames) }, &iid)) {
		size_t begun = wire_begin(&writer->interned, INTERNED_DATA_CALLSTACKS);
		wire_uint(&writer->interned, CALLSTACK_IID, iid);
		FOR_EACH(frame, frames, count)
			wire_uint(&writer->interned, CALLSTACK_FRAME_IDS, *frame);
		wire_end(&writer->interned, begun);
	}
	wire_uint(&writer->packet, number, iid);
}

void sample_writer_name(struct sample_writer *writer, struct process *process, uint32_t tid,
			uint64_t time)
{
	begin_state(writer);
	struct sampled_thread *thread = process_thread(process, tid);
	if (thread->written_in == writer->generation || !*thread->name)
		return;
	thread->written_in = writer->generation;
	struct buffer *packet = &writer->packet;
	size_t tree = wire_begin(packet, TRACE_PACKET_PROCESS_TREE);
	size_t entry = wire_begin(packet, PROCESS_TREE_THREADS);
	wire_uint(packet, PROCESS_TREE_THREAD_TID, tid);
	wire_uint(packet, PROCESS_TREE_THREAD_TGID, process->pid);
	wire_string(packet, PROCESS_TREE_THREAD_NAME, thread->name);
	wire_end(packet, entry);
	wire_end(packet, tree);
	send_packet(writer, time);
}

void sample_writer_add(struct sample_writer *writer, const struct sample *sample)
{
	begin_state(writer);
	struct buffer *packet = &writer->packet;
	size_t begun = wire_begin(packet, TRACE_PACKET_PERF_SAMPLE);
	wire_uint(packet, SAMPLE_CPU, sample->cpu);
	wire_uint(packet, SAMPLE_PID, sample->pid);
	wire_uint(packet, SAMPLE_TID, sample->tid);
	wire_int(packet, SAMPLE_CPU_MODE, sample->cpu_mode);
	FOR_EACH(count, sample->counts, sample->count_count)
		wire_uint(packet,
			  count == sample->counts ? SAMPLE_TIMEBASE_COUNT : SAMPLE_FOLLOWER_COUNTS,
			  *count);
	if (sample->stack)
		add_stack(writer, sample->stack, SAMPLE_CALLSTACK_IID);
	if (sample->stack && sample->stack->error)
		wire_int(packet, SAMPLE_UNWIND_ERROR, sample->stack->error);
	if (sample->is_out_of_scope)
		wire_uint(packet, SAMPLE_SAMPLE_SKIPPED_REASON, SAMPLE_PROFILER_SKIP_NOT_IN_SCOPE);
	wire_end(packet, begun);
	send_packet(writer, sample->time);
}

void sample_writer_add_wait(struct sample_writer *writer, const struct sample *sample,
			    uint64_t wait_ns)
{
	begin_state(writer);
	struct buffer *packet = &writer->packet;
	size_t begun = wire_begin(packet, TRACE_PACKET_STACK_SAMPLE);
	size_t task = wire_begin(packet, STACK_SAMPLE_TASK_CONTEXT);
	wire_uint(packet, STACK_SAMPLE_TASK_CONTEXT_PID, sample->pid);
	wire_uint(packet, STACK_SAMPLE_TASK_CONTEXT_TID, sample->tid);
	wire_end(packet, task);
	add_stack(writer, sample->stack, STACK_SAMPLE_CALLSTACK_IID);
	if (sample->stack->error)
		wire_string(packet, STACK_SAMPLE_UNWIND_ERROR, "cut");
	wire_uint(packet, STACK_SAMPLE_PRIMARY_WEIGHT, wait_ns);
	wire_end(packet, begun);
	send_packet(writer, sample->time);
}

void sample_writer_add_notice(struct sample_writer *writer, uint64_t time, struct span fields)
{
	begin_state(writer);
	wire_span(&writer->packet, TRACE_PACKET_PERF_SAMPLE, fields);
	send_packet(writer, time);
}
