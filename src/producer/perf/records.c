// A sample has these parts, as far as its event has asked for them. All are made of 64-bit words.
//
//   | header | pid, tid | time | period | counters | count, addresses of a call chain |
//   | word size, registers | size, bytes of the stack, how many of them were copied |
#include "producer/perf/records.h"

#include <unistd.h>

#include "base/cleanup.h"
#include "producer/perf/scope.h"
#include "trace_numbers.h"
#include "wire/writer.h"

void record_reader_init(struct record_reader *reader, struct packet_sink *sink)
{
	reader->writer.sink = sink;
	reader->writer.defaults = span_of(&reader->plan->defaults);
	reader->waits.writer = &reader->writer;
	reader->kernel = code_files_open(&reader->processes.files, NULL, "kernel");
}

uint64_t record_time(struct span record)
{
	const struct sample_start *start = record.data;
	return start->header.type == PERF_RECORD_SAMPLE ? start->time : process_event_time(record);
}

static int cpu_mode_of(const struct perf_event_header *header)
{
	// Perfetto numbers the modes as the kernel does.
	int mode = header->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	return mode <= PROFILING_MODE_GUEST_USER ? mode : PROFILING_MODE_UNKNOWN;
}

// A frame of the kernel has only its name, since its address would give away where the kernel is.
static void add_kernel_frame(struct record_reader *reader, uint64_t address)
{
	struct stack *stack = &reader->stack;
	const struct kallsyms *table = reader->kernel_symbols.table;
	if (stack->count == ARRAY_SIZE(reader->kernel_names))
		return;
	struct kernel_symbol *symbol = &reader->kernel_names[stack->count];
	const char *name = table && kallsyms_find(table, address, symbol) ? symbol->name : NULL;
	stack->frames[stack->count++] = (struct stack_frame){ reader->kernel, 0, name };
}

// Returns what follows the chain. In it, a marker comes before the addresses of each context.
static const uint64_t *add_call_chain(struct record_reader *reader, struct process *process,
				      const uint64_t *words)
{
	uint64_t count = *words++, context = 0, depth = 0;
	struct stack *stack = &reader->stack;
	bool is_return = false;
	for (uint64_t i = 0; i < count; i++) {
		bool is_marker = words[i] >= (uint64_t)PERF_CONTEXT_MAX;
		if (is_marker)
			context = words[i];
		else if (context == (uint64_t)PERF_CONTEXT_KERNEL)
			add_kernel_frame(reader, words[i] - is_return);
		else if (context == (uint64_t)PERF_CONTEXT_USER && words[i] && !stack->error &&
			 !unwind_add_frame(&reader->processes, process, words[i], is_return, stack))
			stack->error = PROFILING_UNWIND_ERROR_INVALID_MAP;
		is_return = !is_marker;
		depth += !is_marker;
	}
	if (depth >= PERF_MAX_STACK_DEPTH)
		stack->error = PROFILING_UNWIND_ERROR_MAX_FRAMES_EXCEEDED;
	return words + count;
}

static void add_user_frames(struct record_reader *reader, struct process *process,
			    const uint64_t *words, bool is_in_kernel)
{
	struct stack *stack = &reader->stack;
	uint64_t word_size = *words++;
	if (word_size == PERF_SAMPLE_REGS_ABI_NONE || stack->error) // a thread of the kernel
		return;
	struct registers registers = { .known = UINT64_MAX };
	FOR_EACH(value, registers.values, REGISTER_COUNT)
		*value = (uintptr_t)*words++;
	uint64_t size = *words++;
	struct span copy = { words, size ? (size_t)MIN(words[size / sizeof(*words)], size) : 0 };
	// A kernel thread has no user stack to miss, nor has one in its exit or in an exec.
	if (is_in_kernel && !copy.size &&
	    (!registers.values[REGISTER_PC] || !process->code.count || process->exit_stage ||
	     process->is_in_exec))
		return;
	if ((word_size == PERF_SAMPLE_REGS_ABI_64) != (sizeof(uintptr_t) == 8)) {
		if (sizeof(uintptr_t) == 8)
			unwind_add_frame(&reader->processes, process, registers.values[REGISTER_PC],
					 false, stack);
		stack->error = PROFILING_UNWIND_ERROR_BAD_ARCH;
		return;
	}
	unwind(&reader->processes, process, registers, copy,
	       reader->plan->user_frames ==
		       PB__PERF_EVENT_CONFIG__UNWIND_MODE__UNWIND_FRAME_POINTER,
	       stack);
}

static void write_sample(struct record_reader *reader, const struct sample *sample,
			 struct process *process)
{
	if (sample->pid && !sample->is_out_of_scope) {
		sample_writer_name(&reader->writer, process, sample->pid, sample->time);
		sample_writer_name(&reader->writer, process, sample->tid, sample->time);
	}
	if (!reader->plan->is_off_cpu) {
		sample_writer_add(&reader->writer, sample);
		reader->losses.by[LOSS_CUT_STACK].gaps += sample->stack && sample->stack->error;
	} else if (sample->time < reader->blind_until) {
		reader->waits.dropped++;
	} else {
		waits_begin(&reader->waits, sample);
	}
}

static void take_sample(struct record_reader *reader, uint32_t cpu, struct cpu_counts *counts,
			const struct sample_start *start)
{
	const struct sampling_plan *plan = reader->plan;
	const struct perf_event_attr *attributes = &plan->events->attributes;
	const uint64_t *words = (const uint64_t *)(start + 1);
	struct counter_values values = { 0 };
	counts->period_sum +=
		attributes->sample_type & PERF_SAMPLE_PERIOD ? *words++ : attributes->sample_period;
	if (attributes->sample_type & PERF_SAMPLE_READ)
		words = counter_values_take(attributes, words, &values);
	else
		values.counts[0] = counts->period_sum;
	// At the very end of its life a thread has no id.
	bool has_ids = start->ids.pid <= INT32_MAX && start->ids.tid <= INT32_MAX;
	struct sample sample = { .time = start->time,
				 .cpu = cpu,
				 .pid = has_ids ? start->ids.pid : 0,
				 .tid = has_ids ? start->ids.tid : 0,
				 .cpu_mode = cpu_mode_of(&start->header),
				 .counts = values.counts,
				 .count_count = 1 + plan->follower_count };
	struct process *process = processes_get(&reader->processes, sample.pid);
	sample.is_out_of_scope =
		plan->has_stacks && !scope_admits(plan, process, &reader->additional_commands);
	// A sample that is out of scope is written only for its followers' counts. The sampler's
	// own waits are left out, since it blocks after each pass.
	if ((sample.is_out_of_scope && !plan->follower_count) ||
	    (plan->is_off_cpu && sample.pid == (uint32_t)getpid()))
		return;
	if (plan->has_stacks && !sample.is_out_of_scope) {
		sample.stack = &reader->stack;
		reader->stack.count = 0;
		reader->stack.error = 0;
		if (attributes->sample_type & PERF_SAMPLE_CALLCHAIN)
			words = add_call_chain(reader, process, words);
		if (attributes->sample_type & PERF_SAMPLE_REGS_USER)
			add_user_frames(reader, process, words,
					sample.cpu_mode == PROFILING_MODE_KERNEL);
	}
	write_sample(reader, &sample, process);
}

void record_reader_tell_lost(struct record_reader *reader, uint32_t cpu, struct cpu_counts *counts,
			     uint64_t total, uint64_t time)
{
	if (total <= counts->lost_told)
		return;
	uint64_t count = total - counts->lost_told;
	counts->lost_told = total;
	reader->losses.by[reader->plan->is_off_cpu ? LOSS_RATE_LIMIT : LOSS_PERF_RING]
		.items.events += count;
	AUTO(buffer_deinit) struct buffer fields = { 0 };
	wire_uint(&fields, SAMPLE_CPU, cpu);
	wire_uint(&fields, SAMPLE_KERNEL_RECORDS_LOST, count);
	sample_writer_add_notice(&reader->writer, time, span_of(&fields));
}

void record_reader_take_sample(struct record_reader *reader, uint32_t cpu,
			       struct cpu_counts *counts, struct span record)
{
	const struct sample_start *start = record.data;
	struct process_event event;
	if (start->header.type == PERF_RECORD_SAMPLE) {
		take_sample(reader, cpu, counts, start);
	} else if (start->header.type == PERF_RECORD_THROTTLE) {
		reader->losses.by[LOSS_RATE_LIMIT].gaps++;
	} else if (process_event_decode(record.data, &event) == PROCESS_EVENT_LOST) {
		counts->lost_by_records += event.lost_count;
		record_reader_tell_lost(reader, cpu, counts, counts->lost_by_records,
					record_time(record));
	}
}

void record_reader_miss_tasks(struct record_reader *reader, uint64_t time)
{
	processes_follow(&reader->processes, PROCESS_EVENT_LOST, &(struct process_event){ 0 }, 0);
	waits_drop_all(&reader->waits);
	reader->blind_until = time;
}

void record_reader_take_task(struct record_reader *reader, struct span record)
{
	const struct perf_event_header *header = record.data;
	uint64_t time = record_time(record);
	if (header->type == PERF_RECORD_SWITCH || header->type == PERF_RECORD_SWITCH_CPU_WIDE) {
		const struct task_ids *ids =
			span_from(record, record.size - sizeof(*ids) - sizeof(time)).data;
		waits_switch(&reader->waits, ids->tid, header->misc & PERF_RECORD_MISC_SWITCH_OUT,
			     time);
		return;
	}
	struct process_event event = { 0 };
	enum process_event_kind kind = process_event_decode(record.data, &event);
	processes_follow(&reader->processes, kind, &event, time + reader->to_wall_ns);
}
