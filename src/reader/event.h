// An event of any trace, as the event reader hands it out.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/hash.h"
#include "base/span.h"

enum value_kind {
	VALUE_NONE, // a field that this event does not have
	VALUE_UNSIGNED,
	VALUE_SIGNED,
	VALUE_ADDRESS,
	VALUE_BOOL,
	VALUE_REAL,
	VALUE_TEXT,
	VALUE_LIST,
	VALUE_STRUCT,
};

enum {
	VALUE_MAX_DEPTH = 64,
	NO_CPU = UINT16_MAX,
	CONTEXT_IS_KNOWN = 1,
	// Perfetto's clock ids in this range mean something only within one sequence. Only such a
	// clock can be incremental.
	FIRST_SEQUENCE_CLOCK = 64,
	LAST_SEQUENCE_CLOCK = 127,
};
#define NO_TID UINT32_MAX
#define PROCESS_ENTRY "process" // the name of an entry of the process table

// A field of an event, or a member of a list or a struct.
struct value {
	struct span name;     // empty in a list
	uint8_t kind;	      // enum value_kind
	uint8_t element_kind; // of a list that is known to have one kind; else VALUE_NONE
	uint8_t size;	      // bytes that hold the integer, or each of those elements
	bool is_fixed;	      // such a list has the same length in every event
	bool has_plain_name;  // it is known to need no escape
	union {
		uint64_t number;
		double real;
		struct span text;
		struct {
			uint32_t first, count; // the members, as a range of the event's values
		};
	};
};

static inline bool value_is_integer(const struct value *value)
{
	return value->kind >= VALUE_UNSIGNED && value->kind <= VALUE_BOOL;
}

// The kernel events that the reader or an analysis interprets. A row has the role, the event's
// group and name, which may be a glob, and the role's operands: the fields that event_operand finds
// by their position here.
// clang-format off
#define EVENT_ROLES(X) \
	X(SWITCH,        "sched",        "sched_switch",            "prev_pid", "prev_comm", "next_pid", "next_comm", "prev_state", "prev_prio", "next_prio") \
	X(WAKING,        "sched",        "sched_waking",            "pid", "comm", "prio", "target_cpu") \
	X(WAKEUP,        "sched",        "sched_wakeup",            "pid", "comm", "prio", "target_cpu") \
	X(WAKEUP_NEW,    "sched",        "sched_wakeup_new",        "pid", "comm", "prio", "target_cpu") \
	X(MIGRATE,       "sched",        "sched_migrate_task",      "pid", "dest_cpu") \
	X(BLOCK_REASON,  "sched",        "sched_blocked_reason",    "pid", "caller_symbol", "io_wait") \
	X(NEW_TASK,      "task",         "task_newtask",            "pid", "comm", "clone_flags") \
	X(RENAME,        "task",         "task_rename",             "pid", "newcomm") \
	X(FORK,          "sched",        "sched_process_fork",      "parent_pid", "parent_comm", "child_pid", "child_comm") \
	X(EXEC,          "sched",        "sched_process_exec",      "pid", "filename") \
	X(EXIT,          "sched",        "sched_process_exit",      "pid", "comm") \
	X(FREE,          "sched",        "sched_process_free",      "pid") \
	X(SUSPEND,       "power",        "suspend_resume",          "start", "action") \
	X(SYSCALL_ENTER, "raw_syscalls", "sys_enter",               "id") \
	X(SYSCALL_EXIT,  "raw_syscalls", "sys_exit",                "id") \
	X(IRQ_ENTER,     "irq",          "irq_handler_entry",       "irq", "name") \
	X(IRQ_EXIT,      "irq",          "irq_handler_exit",        "irq") \
	X(SOFTIRQ_ENTER, "irq",          "softirq_entry",           "vec") \
	X(SOFTIRQ_EXIT,  "irq",          "softirq_exit",            "vec") \
	X(VECTOR_ENTER,  "irq_vectors",  "*_entry",                 "vector") \
	X(VECTOR_EXIT,   "irq_vectors",  "*_exit",                  "vector") \
	X(IPI_ENTER,     "ipi",          "ipi_entry",               "reason") \
	X(IPI_EXIT,      "ipi",          "ipi_exit",                "reason") \
	X(HRTIMER_START, "timer",        "hrtimer_start",           "hrtimer", "expires") \
	X(TIMER_ENTER,   "timer",        "*timer_expire_entry",     "hrtimer", "now", "function_symbol") \
	X(TIMER_EXIT,    "timer",        "*timer_expire_exit",      "hrtimer") \
	X(IO_DONE,       "block",        "block_*_complete",        "dev") \
	X(PAGE_FAULT,    "exceptions",   "page_fault_*",            "address") \
	X(FILE_FAULT,    "filemap",      "mm_filemap_fault",        "s_dev", "i_ino") \
	X(FILE_READ,     "filemap",      "mm_filemap_add_to_page_cache", "s_dev", "i_ino") \
	X(FREQUENCY,     "power",        "cpu_frequency",           "state", "cpu_id") \
	X(WORK_ENTER,    "workqueue",    "workqueue_execute_start", "function", "function_symbol") \
	X(WORK_EXIT,     "workqueue",    "workqueue_execute_end",   "work") \
	X(GRAPH_ENTER,   "ftrace",       "funcgraph_entry",         "func", "func_symbol") \
	X(GRAPH_EXIT,    "ftrace",       "funcgraph_exit",          "func") \
	X(KPROBE,        "kprobes",      "kprobe_event",            "type", "name") \
	X(PRINT,         "ftrace",       "print",                   "buf")
// clang-format on

#define AS_ROLE(id, ...) ROLE_##id,
enum event_role {
	ROLE_NONE,
	EVENT_ROLES(AS_ROLE)
};
#undef AS_ROLE

// The positions of the operands in those rows.
// clang-format off
enum {
	OPERAND_PREV_PID = 0, OPERAND_PREV_COMM, OPERAND_NEXT_PID, OPERAND_NEXT_COMM,
	OPERAND_PREV_STATE, OPERAND_PREV_PRIO, OPERAND_NEXT_PRIO,        // SWITCH
	OPERAND_PID = 0, OPERAND_COMM, OPERAND_PRIO, OPERAND_TARGET_CPU, // wakings; others begin alike
	OPERAND_DEST_CPU = 1,                                            // MIGRATE
	OPERAND_CALLER = 1,                                              // BLOCK_REASON
	OPERAND_CLONE_FLAGS = 2,                                         // NEW_TASK
	OPERAND_CHILD_PID = 2, OPERAND_CHILD_COMM,                       // FORK
	OPERAND_FILENAME = 1,                                            // EXEC
	OPERAND_START = 0, OPERAND_ACTION,                               // SUSPEND
	OPERAND_SYSCALL = 0,                                             // SYSCALL_ENTER, SYSCALL_EXIT
	OPERAND_IRQ = 0, OPERAND_IRQ_NAME,                               // IRQ_ENTER
	OPERAND_VECTOR = 0,                                              // SOFTIRQ_ENTER
	OPERAND_REASON = 0,                                              // IPI_ENTER
	OPERAND_HRTIMER = 0, OPERAND_EXPIRES,                            // HRTIMER_START
	OPERAND_NOW = 1, OPERAND_TIMER_FUNCTION,                         // TIMER_ENTER
	OPERAND_DEVICE = 0, OPERAND_INODE,                               // IO_DONE, FILE_FAULT, FILE_READ
	OPERAND_KHZ = 0, OPERAND_CPU_ID,                                 // FREQUENCY
	OPERAND_MARKER = 0,                                              // PRINT
	ROLE_MAX_OPERANDS = 7
};
// clang-format on

struct type_field;

// A kind of kernel event. It lasts as long as the reader.
struct event_type {
	char *group, *name; // the group is empty if the trace does not say
	size_t name_size;
	uint32_t index; // counts the types from 0
	enum event_role role;
	int16_t operands[ROLE_MAX_OPERANDS]; // indexes of the role's fields; -1 for an absent one

	struct type_field *fields;
	struct value *blank; // the values that an event starts with: only names and sizes
	size_t field_count;
	uint16_t *by_number; // from a protobuf field number to the field's index plus 1, or 0
	size_t number_count;
	bool has_symbols; // some field has a symbol_number
	uint32_t number;  // in FtraceEvent if it has a Perfetto message, and else 0
	// A DescriptorProto, of the type or of its extra fields. It may be empty.
	struct buffer descriptor;
	char *state_letters; // of a switch, if the trace has them; see task_states.h
	bool has_success;    // the kernel's sched_waking has that field
};

enum event_kind {
	EVENT_KERNEL,
	EVENT_BEGIN,
	EVENT_END,
	EVENT_INSTANT,
	EVENT_COUNTER, // its one field is "value"
	EVENT_LOSS,
};

struct thread;
struct stack_table;

// What a profiler's sample has besides its fields.
struct sampled_stack {
	const struct stack_table *table;
	uint32_t number; // in the table; 0 if it has no frames
	bool is_time;	 // the weight is in nanoseconds; else it is 1
	bool is_wait;	 // and the thread was blocked for that long
	uint64_t weight;
};

// What an event points at lasts only until the next event, except the type, the thread and the
// instance. The consumer may change the values.
struct event {
	enum event_kind kind;
	uint64_t time;
	uint32_t cpu, tid;     // or NO_CPU, NO_TID
	struct thread *thread; // NULL if there is none. Each CPU has its own thread 0
	const char *instance;  // NULL for the top level
	const char *machine;   // NULL unless the trace has several
	struct span name;      // an end has the name of the slice that it ends
	struct value *values;  // the fields in order, and then the members of lists and structs
	size_t field_count;

	const struct event_type *type; // of a kernel event
	// Of a switch, the threads that it stops and starts; of a waking or a new task, `next` is
	// the thread that it is about. Each is NULL if it is not known.
	struct thread *previous, *next;
	const struct sampled_stack *stack; // of an instant that is a sample; else NULL
	const char *track;		   // of a track event; NULL if the track has no name
	bool has_duration;		   // true for an end whose beginning was seen
	uint8_t context;		   // CONTEXT_IS_KNOWN with some of CONTEXT_BITS, or 0
	uint16_t instance_number;	   // counts the instances from 1; 0 for the top level
	uint64_t duration;
	uint64_t lost;	    // how many events a loss stands for; 0 if that is not known
	bool counts_ticks;  // `time` is in ticks of an unknown length
	bool is_track_loss; // the loss is of track events only
	// A value that was polled from /proc or /sys: a counter, or an instant that is an entry of
	// the process table. A profiler's sample has `stack` instead.
	bool is_sample;
	bool is_trigger; // an instant that is the cause of a snapshot; see triggers.c
};

static inline enum event_role event_role_of(const struct event *event)
{
	return event->type ? event->type->role : ROLE_NONE;
}

static inline bool event_is_kernel_loss(const struct event *event)
{
	return event->kind == EVENT_LOSS && !event->is_track_loss;
}

// Returns an operand of a kernel event's role, as EVENT_ROLES lists them. Returns NULL if the event
// lacks that field, or if the field is not of the wanted kind: a text, or else an integer.
static inline struct value *event_operand(const struct event *event, int operand, bool is_text)
{
	int index = event->type->operands[operand];
	if (index < 0)
		return NULL;
	struct value *value = &event->values[index];
	if (is_text)
		return value->kind == VALUE_TEXT ? value : NULL;
	return value_is_integer(value) ? value : NULL;
}

// An operand that is an integer, or `otherwise` if the event lacks it.
static inline uint64_t event_number(const struct event *event, int operand, uint64_t otherwise)
{
	const struct value *value = event_operand(event, operand, false);
	return value ? value->number : otherwise;
}
