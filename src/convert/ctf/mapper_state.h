// The state that the parts of the mapper share, and their way to write a track event. See
// convert/ctf/mapper.h.
#pragma once

#include "base/map.h"
#include "base/string_table.h"
#include "convert/ctf/arguments.h"
#include "ftrace/translate/known_events.h"
#include "reader/conversion.h"
#include "reader/event.h"
#include "wire/track_writer.h"

struct message_field;
struct pending_load;
struct symbols;

// A program or a library in a process.
struct loaded_file {
	uint64_t base, size;
	bool is_relocated; // the addresses in the file count from `base`
	char *path;
	char *build_id; // may be NULL
};

// What an event is shown on: its thread, or its stream if it names no thread.
struct track_owner {
	uint32_t tid; // NO_TID for a stream
	uint32_t pid; // 0 if unknown
	char *name;   // may be NULL

	uint64_t track;
	uint64_t kernel_track; // the child track "Kernel events"; 0 until it is needed
	bool is_used;	       // an event is on the track
	bool is_described;     // the track's descriptor has been written

	bool is_in_syscall;
	struct buffer call_stack;	   // a uint64_t address for each open function slice
	struct pending_load *pending_load; // may be NULL

	// A process's files are kept with its main thread.
	struct loaded_file *files;
	size_t file_count;
	size_t files_version; // grows whenever `files` changes
};

struct ctf_stream {
	struct track_owner owner;
	uint32_t cpu;	// of the current packet, or NO_CPU
	bool is_kernel; // the trace says that it is from lttng-modules
	bool is_own;	// our own export wrote the trace
	// The kernel's version if sched_switch has raw task states, which need translating; else 0.
	unsigned raw_state_version;
	struct buffer packet_arguments; // the packet's context, encoded once for all its events
};

// What the events of a class become.
enum ctf_role {
	CTF_PLAIN,	    // an instant with all fields
	CTF_KERNEL_MESSAGE, // one of Perfetto's ftrace messages
	CTF_SYSCALL_ENTRY,
	CTF_SYSCALL_EXIT,
	CTF_THREAD_STATE, // nothing: our export made it only to name a thread
	CTF_FUNCTION_ENTRY,
	CTF_FUNCTION_EXIT,
	CTF_LIBRARY,
	CTF_OWN_TRACK_EVENT, // the track event that our export made it from
};

// What a kernel event tells about threads, whatever its role is.
enum thread_update {
	UPDATE_NOTHING,
	UPDATE_SWITCH,
	UPDATE_FORK,
	UPDATE_STATE_DUMP,
};

// What is decided once for a class of events.
struct event_plan {
	enum ctf_role role;
	// An enum library_event for CTF_LIBRARY, and a TRACK_EVENT_TYPE_* for CTF_OWN_TRACK_EVENT.
	int subtype;
	const char *name;
	uint64_t name_id;	// the interned name of its instants or slices
	int tid, pid, procname; // indexes in the common context, or -1
	enum thread_update thread_update;

	// For CTF_KERNEL_MESSAGE.
	const struct known_event *known;
	struct message_field *fields;
	size_t field_count;
	struct buffer descriptor; // the bundle's field for the extra fields; may be empty
};

// The event that is being converted.
struct ctf_event {
	struct ctf_stream *stream;
	const struct event_plan *plan;
	const bt_event *event;
	const bt_field *payload, *context; // each may be NULL; the context is the common one
	struct track_owner *owner;
	uint32_t tid; // or NO_TID
	uint64_t time;
};

// A CPU's running task, and the FtraceEventBundle that is being built for the CPU.
struct kernel_cpu {
	bool knows_task; // `tid` is valid
	uint32_t tid;
	bool has_loss;		// events were lost before the bundle
	uint64_t lost;		// how many; 0 if unknown
	uint64_t written_until; // the time of the previous bundle's last event
	uint64_t last_time;	// the time of the latest event
	struct buffer events;
	// The plans whose descriptors the bundle has, by their messages' numbers.
	struct map described;
};

struct mapper {
	struct conversion *conversion;
	struct sequence sequence;
	struct tracks tracks;
	struct interner interner;
	struct buffer fields;	// of the track event that is being built
	struct map plans;	// by event class
	uint64_t since_advance; // events since conversion_advance

	struct track_owner **threads; // also those whose tid has been reused
	size_t thread_count;
	struct map threads_by_tid;

	// Of mapper_kernel.c.
	bool has_kernel;
	struct kernel_cpu *cpus;
	size_t cpu_count;
	struct string_table known_names; // LTTng's names for the events that Perfetto knows
	struct map known_events;	 // by the name's number; absent if the name is ambiguous

	// Of mapper_functions.c.
	struct map function_names;	  // interned names, by process and address
	struct string_table symbol_files; // build id and path
	struct map symbols;		  // by the number in symbol_files

	// Of mapper_libraries.c.
	struct track_owner **loaders; // those with a pending load
	size_t loader_count;
};

// Adds a thread, which replaces any earlier one with that tid. Returns NULL for tid 0, for a tid
// that is out of range, and past THREADS_MAX.
struct track_owner *mapper_new_thread(struct mapper *mapper, uint64_t tid);

// Finds the thread, or else adds it as mapper_new_thread does.
static inline struct track_owner *mapper_thread(struct mapper *mapper, uint64_t tid)
{
	struct track_owner *thread = map_get_pointer(&mapper->threads_by_tid, tid);
	return thread ? thread : mapper_new_thread(mapper, tid);
}

// The main thread of the event's process or, if that is unknown, the event's own owner.
struct track_owner *mapper_process_of(struct mapper *mapper, const struct ctf_event *event);

void mapper_describe_thread(struct mapper *mapper, struct track_owner *thread, uint32_t pid);

// The owner's track, for an event that is about to be written.
//
// To Perfetto, the same tid in another process is another thread, so a thread's descriptor waits
// until its process is known. Our own reader needs the descriptor before the first event, and can
// be told of the process later.
static inline uint64_t mapper_track_of(struct mapper *mapper, struct track_owner *owner)
{
	owner->is_used = true;
	if (!owner->is_described &&
	    (owner->pid || mapper->conversion->options->purpose != FOR_PERFETTO))
		mapper_describe_thread(mapper, owner, owner->pid);
	return owner->track;
}

// Adds the event's payload and all its contexts to mapper->fields.
void mapper_add_arguments(struct mapper *mapper, const struct ctf_event *event);

// Writes a track event with mapper->fields, and empties that buffer. `type` is a
// TRACK_EVENT_TYPE_*, and `name_id` is 0 for no interned name.
void mapper_write(struct mapper *mapper, const struct ctf_event *event, uint64_t track, int type,
		  uint64_t name_id);
// Writes the instant "Events lost" on the stream's track. Either count is 0 if it is not known.
void mapper_write_loss(struct mapper *mapper, struct ctf_stream *stream, uint64_t time,
		       uint64_t events, uint64_t packets);
