// Gives CTF events their place in a Perfetto trace: on a thread or a stream, as instants or slices,
// or as the kernel events that they stand for. They must come in the order of their times.
#pragma once

#include "base/map.h"
#include "convert/ctf/arguments.h"
#include "ftrace/translate/known_events.h"
#include "reader/conversion.h"
#include "reader/event.h"
#include "wire/track_writer.h"

struct symbols;

// A program or a library in a process.
struct loaded_file {
	uint64_t base, size;
	bool is_relocated;     // its own addresses count from the base
	char *path, *build_id; // the second may be NULL
};

struct pending_load;

// A thread, or a stream for the events that name no thread.
struct actor {
	uint64_t track;
	uint32_t tid, pid; // NO_TID and 0 if unknown
	bool is_used, is_described;
	bool is_in_call;	 // a system call
	struct buffer functions; // the addresses of those that it is in
	uint64_t kernel_track;
	char *name;
	struct loaded_file *files; // of a process
	size_t file_count, load_count;
	struct pending_load *pending; // may be NULL
};

struct ctf_stream {
	struct actor actor;
	uint32_t cpu; // or NO_CPU
	bool is_kernel, is_own;
	unsigned raw_states; // the kernel's version, if the states of switches are its own; else 0
	struct buffer packet_arguments;
};

struct mapper;

struct mapper *mapper_create(struct conversion *conversion);
// Streams of one name are told apart by the key.
void mapper_begin_stream(struct mapper *mapper, struct ctf_stream *stream, const bt_trace *trace,
			 const char *name, uint64_t key);
void mapper_begin_packet(struct mapper *mapper, struct ctf_stream *stream, const bt_field *context);
void mapper_add_event(struct mapper *mapper, struct ctf_stream *stream, const bt_event *event,
		      uint64_t time);
// Either count is 0 if it is not known.
void mapper_add_loss(struct mapper *mapper, struct ctf_stream *stream, uint64_t time,
		     uint64_t events, uint64_t packets);
void mapper_finish(struct mapper *mapper);

// The rest is for the mapper's own files.

enum ctf_role {
	CTF_PLAIN,
	CTF_KERNEL_MESSAGE,
	CTF_CALL_ENTRY,
	CTF_CALL_EXIT,
	CTF_THREAD_STATE,
	CTF_FUNCTION_ENTRY,
	CTF_FUNCTION_EXIT,
	CTF_LIBRARY,
	CTF_OWN_TRACK_EVENT,
};

// What a kernel event says of threads, whatever it becomes.
enum ctf_follow {
	FOLLOWS_NOTHING,
	FOLLOWS_SWITCH,
	FOLLOWS_FORK,
	FOLLOWS_STATE
};

struct message_field;

// What is decided once for a class of events.
struct event_plan {
	enum ctf_role role;
	int variant; // which one of its role
	const char *name;
	uint64_t name_id;
	int tid, pid, procname; // indexes in the common context, or -1
	enum ctf_follow follows;
	const struct known_event *known;
	struct message_field *fields;
	size_t field_count;
};

// The event in hand.
struct ctf_event {
	struct ctf_stream *stream;
	const struct event_plan *plan;
	const bt_event *event;
	const bt_field *payload, *context;
	struct actor *actor;
	uint32_t tid; // or NO_TID
	uint64_t time;
};

struct kernel_cpu {
	bool knows_task, has_gap;
	uint32_t tid;
	uint64_t lost, written_until, last_time;
	struct buffer events;
};

struct mapper {
	struct conversion *conversion;
	struct sequence sequence;
	struct tracks tracks;
	struct interner interner;
	struct map plans, threads, function_names, symbols;
	struct actor **actors, **loaders; // all threads; those with a pending load
	struct kernel_cpu *cpus;
	size_t actor_count, loader_count, cpu_count;
	struct buffer fields;
	struct strings left_out;
	struct map known_names; // by LTTng's name
	bool has_kernel;
	uint64_t since_checkpoint;
};

// NULL for thread 0, and past the limit.
struct actor *mapper_thread(struct mapper *mapper, uint64_t tid);
// For a thread that has just been made: its id may have been another's.
struct actor *mapper_new_thread(struct mapper *mapper, uint64_t tid);
uint64_t mapper_track_of(struct mapper *mapper, struct actor *actor);
// Adds all fields of the event to mapper->fields.
void mapper_add_arguments(struct mapper *mapper, const struct ctf_event *event);
// Writes a track event with mapper->fields, and empties those. The name's id is 0 for none.
void mapper_write(struct mapper *mapper, const struct ctf_event *event, uint64_t track, int type,
		  uint64_t name_id);

void kernel_begin_trace(struct mapper *mapper, struct ctf_stream *stream, const bt_trace *trace);
void kernel_plan(struct mapper *mapper, const struct ctf_event *event, struct event_plan *plan);
struct kernel_cpu *kernel_cpu(struct mapper *mapper, uint32_t cpu);
void kernel_note_left_out(struct mapper *mapper, const struct ctf_event *event,
			  const struct event_plan *plan);
void kernel_follow(struct mapper *mapper, struct ctf_event *event);
// This and the two writers below give false to have the event written as a plain instant.
bool kernel_write(struct mapper *mapper, const struct ctf_event *event);
void kernel_flush(struct mapper *mapper, uint32_t cpu);

void user_plan(struct event_plan *plan);
// The first thread of the event's process, or else its own actor.
struct actor *user_process_of(struct mapper *mapper, const struct ctf_event *event);
bool user_write_function(struct mapper *mapper, const struct ctf_event *event);
bool user_write_library(struct mapper *mapper, const struct ctf_event *event);
// Writes the loads that have waited since before that time. Gives the time of the earliest left.
uint64_t user_flush_loads(struct mapper *mapper, uint64_t before);
