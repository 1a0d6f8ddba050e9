#include "reader/decoder.h"

#include "reader/bundles.h"
#include "reader/logs.h"
#include "reader/samples.h"
#include "reader/stack_samples.h"
#include "reader/task_states.h"
#include "reader/track_events.h"
#include "reader/triggers.h"
#include "trace_numbers.h"
#include "wire/fast_reader.h"

enum {
	MAX_TRACKS = 1 << 20,
	MAX_TRACK_NAME = 1024,
};

// Takes an FtraceStats. The kernel's counters of lost events need not start at 0.
static void add_stats(struct decoder *d, struct span stats)
{
	bool is_start = wire_get_uint(stats, FTRACE_STATS_PHASE) == FTRACE_STATS_START_OF_TRACE;
	FOR_EACH_NUMBERED(entry, stats, FTRACE_STATS_CPU_STATS) {
#define GET(name) wire_get_uint(entry->bytes, FTRACE_CPU_STATS_##name)
		uint64_t number = GET(CPU),
			 lost = GET(OVERRUN) + GET(COMMIT_OVERRUN) + GET(DROPPED_EVENTS);
#undef GET
		struct cpu_state *cpu = decoder_cpu(d, number);
		if (cpu && is_start) {
			cpu->lost_at_start = lost;
		} else if (cpu) {
			lost -= MIN(lost, cpu->lost_at_start);
			d->machine->lost[number] += lost - cpu->lost;
			cpu->lost = lost;
		}
	}
}

static struct span first_bytes(struct span message, uint32_t number)
{
	FOR_EACH_NUMBERED(field, message, number)
		return field->bytes;
	return NO_BYTES;
}

static struct origin *origin_of(const struct decoder *d)
{
	return d->facts->origins[d->sequence->origin];
}

// A description comes after the events that it is about. So those of a Perfetto trace are all taken
// in the prescan, and skipped in the second pass.
static void describe(struct decoder *d, uint64_t time, enum description_kind kind, uint64_t tid,
		     uint64_t pid, struct span name)
{
	if ((!d->is_prescan && origin_of(d)->was_prescanned) || tid > INT32_MAX || pid > INT32_MAX)
		return;
	const struct description description = {
		.time = time, .tid = (uint32_t)tid, .pid = (uint32_t)pid, .kind = (uint8_t)kind
	};
	descriptions_add(&d->machine->descriptions, &d->machine->threads, description, name,
			 d->is_prescan);
}

static void add_thread(struct decoder *d, struct span thread, uint64_t time)
{
	uint64_t tid = wire_get_uint(thread, PROCESS_TREE_THREAD_TID);
	uint64_t pid = wire_get_uint(thread, PROCESS_TREE_THREAD_TGID);
	describe(d, time, DESCRIBES_THREAD, tid, pid,
		 wire_get_bytes(thread, PROCESS_TREE_THREAD_NAME));
	FOR_EACH_NUMBERED(flag, thread, PROCESS_TREE_THREAD_IS_32_BIT)
		describe(d, time, flag->value ? DESCRIBES_32_BIT : DESCRIBES_64_BIT, tid, pid,
			 NO_BYTES);
}

static void add_processes(struct decoder *d, struct span tree, uint64_t time)
{
	FOR_EACH_FIELD(entry, tree) {
		if (entry->number == PROCESS_TREE_THREADS)
			add_thread(d, entry->bytes, time);
		if (entry->number != PROCESS_TREE_PROCESSES)
			continue;
		uint64_t pid = wire_get_uint(entry->bytes, PROCESS_TREE_PROCESS_PID);
		describe(d, time, DESCRIBES_PROCESS, pid, pid,
			 first_bytes(entry->bytes, PROCESS_TREE_PROCESS_CMDLINE));
	}
}

static void add_track(struct decoder *d, struct span descriptor)
{
	struct machine *machine = d->machine;
	uint64_t uuid = wire_get_uint(descriptor, TRACK_DESCRIPTOR_UUID);
	struct track *track = map_get_pointer(&machine->tracks, uuid);
	if (!track && machine->tracks.count == MAX_TRACKS) {
		d->facts->unreadable++;
		return;
	}
	struct span name = wire_get_bytes(descriptor, TRACK_DESCRIPTOR_NAME);
	if (!name.size)
		name = wire_get_bytes(descriptor, TRACK_DESCRIPTOR_STATIC_NAME);
	name.size = MIN(name.size, MAX_TRACK_NAME);
	track = xrealloc(track, sizeof(*track) + name.size + 1);
	map_set(&machine->tracks, uuid, (uintptr_t)track);
	if (name.size)
		memcpy(track->name, name.data, name.size);
	track->name[name.size] = '\0';
	track->parent = wire_get_uint(descriptor, TRACK_DESCRIPTOR_PARENT_UUID);
	track->tid = NO_TID;

	struct span thread = wire_get_bytes(descriptor, TRACK_DESCRIPTOR_THREAD);
	struct span process = wire_get_bytes(descriptor, TRACK_DESCRIPTOR_PROCESS);
	if (thread.data) {
		track->tid = (uint32_t)wire_get_uint(thread, THREAD_DESCRIPTOR_TID);
		threads_fill_in(&machine->threads, track->tid,
				wire_get_uint(thread, THREAD_DESCRIPTOR_PID),
				wire_get_bytes(thread, THREAD_DESCRIPTOR_THREAD_NAME));
	} else if (process.data) {
		track->tid = (uint32_t)wire_get_uint(process, PROCESS_DESCRIPTOR_PID);
		threads_name_process(&machine->threads, track->tid,
				     wire_get_bytes(process, PROCESS_DESCRIPTOR_PROCESS_NAME));
	}
}

static void learn_text(char **text, struct span message, uint32_t number)
{
	struct span bytes = wire_get_bytes(message, number);
	if (!*text && bytes.size)
		*text = xstrndup(bytes.data, MIN(bytes.size, MAX_TRACK_NAME));
}

static void add_system(struct decoder *d, struct span system)
{
	struct machine *machine = d->machine;
	struct span names = wire_get_bytes(system, SYSTEM_INFO_UTSNAME);
	learn_text(&machine->release, names, UTSNAME_RELEASE);
	learn_text(&machine->architecture, names, UTSNAME_MACHINE);
	learn_text(&machine->name, system, SYSTEM_INFO_MACHINE_NAME);
	learn_text(&machine->boot_id, system, SYSTEM_INFO_BOOT_ID);
	machine->threads.kernel_version = kernel_version_of(machine->release);
	origin_of(d)->has_boot_id |= wire_get_bytes(system, SYSTEM_INFO_BOOT_ID).size > 0;
}

static uint64_t boot_time_in(struct span round, uint32_t number)
{
	FOR_EACH_NUMBERED(clock, wire_get_bytes(round, number), CLOCK_SNAPSHOT_CLOCKS)
		if (wire_get_uint(clock->bytes, CLOCK_SNAPSHOT_CLOCK_CLOCK_ID) ==
		    BUILTIN_CLOCK_BOOTTIME)
			return wire_get_uint(clock->bytes, CLOCK_SNAPSHOT_CLOCK_TIMESTAMP);
	return 0;
}

// A relay sends its clock twice in quick succession, and the host notes its own at each arrival.
// The host's first reading is taken to lie halfway between the relay's two.
static void add_clock_sync(struct decoder *d, struct span sync)
{
	struct machine *machine = d->machine;
	uint64_t client = 0, host = 0, shortest = UINT64_MAX;
	if (machine->timeline != machine || machine->host == machine)
		return;
	FOR_EACH_NUMBERED(round, sync, REMOTE_CLOCK_SYNC_SYNCED_CLOCKS) {
		uint64_t next =
			boot_time_in(round->bytes, REMOTE_CLOCK_SYNC_SYNCED_CLOCKS_CLIENT_CLOCKS);
		if (client && host && next >= client && next - client < shortest) {
			shortest = next - client;
			machine->to_timeline = host - (client + shortest / 2);
			machine->timeline = machine->host->timeline;
		}
		client = next;
		host = boot_time_in(round->bytes, REMOTE_CLOCK_SYNC_SYNCED_CLOCKS_HOST_CLOCKS);
	}
}

static void add_instance(struct decoder *d, struct span name)
{
	int origin = facts_origin(d->facts, d->machine, d->part, name);
	if (origin >= 0)
		d->sequence->origin = (uint16_t)origin;
}

// Takes a field of a packet that holds no event.
static void add_fact(struct decoder *d, const struct wire_field *field, uint64_t time)
{
	struct span bytes = field->bytes;
	switch (field->number) {
	case TRACE_PACKET_INTERNED_DATA:
		if (d->sorter)
			decoder_add_interned(d, bytes);
		break;
	case TRACE_PACKET_TRACE_PACKET_DEFAULTS:
		decoder_set_defaults(d, bytes);
		break;
	case TRACE_PACKET_MODULE_SYMBOLS: // these come after the samples that need them
		if (d->is_prescan)
			stack_table_add_symbols(&d->facts->stacks, bytes);
		break;
	case TRACE_PACKET_CLOCK_SNAPSHOT:
		decoder_add_clock_snapshot(d, bytes);
		break;
	case TRACE_PACKET_FTRACE_STATS:
		if (d->sorter)
			add_stats(d, bytes);
		break;
	case TRACE_PACKET_PROCESS_TREE:
		add_processes(d, bytes, time);
		break;
	case TRACE_PACKET_GENERIC_KERNEL_TASK_RENAME_EVENT:
		describe(d, time, DESCRIBES_RENAME,
			 wire_get_uint(bytes, GENERIC_KERNEL_TASK_RENAME_EVENT_TID), 0,
			 wire_get_bytes(bytes, GENERIC_KERNEL_TASK_RENAME_EVENT_COMM));
		break;
	case TRACE_PACKET_GENERIC_KERNEL_TASK_STATE_EVENT:
		if (wire_get_uint(bytes, GENERIC_KERNEL_TASK_STATE_EVENT_STATE) ==
		    GENERIC_KERNEL_TASK_STATE_EVENT_TASK_STATE_DESTROYED)
			describe(d, time, DESCRIBES_END,
				 wire_get_uint(bytes, GENERIC_KERNEL_TASK_STATE_EVENT_TID), 0,
				 NO_BYTES);
		break;
	case TRACE_PACKET_TRACK_DESCRIPTOR:
		add_track(d, bytes);
		break;
	case TRACE_PACKET_SYSTEM_INFO:
		add_system(d, bytes);
		break;
	case TRACE_PACKET_TRACE_CONFIG:
		scope_add_config(&d->machine->scope, bytes);
		break;
	case TRACE_PACKET_REMOTE_CLOCK_SYNC:
		add_clock_sync(d, bytes);
		break;
	case TRACE_PACKET_PRINT_FORMAT:
		value_names_add_format(&d->machine->names, bytes);
		break;
	case TRACE_PACKET_INODE_FILE_MAP:
		value_names_add_files(&d->machine->names, bytes);
		break;
	case TRACE_PACKET_INSTANCE_NAME:
		add_instance(d, bytes);
		break;
	default:
		break;
	}
}

// The fields of a TracePacket that say how to read its payload, and the payload if that is events.
struct envelope {
	uint64_t sequence, machine_id, time, clock, cpu, lost;
	struct span bundle, track_event, part, samples;
	uint32_t samples_number; // of their field
	bool has_time, clears_state;
	bool follows_loss; // earlier packets of the sequence were dropped
	bool marks_loss;   // the track event only stands for `lost` events
	bool has_facts;	   // some field may be for add_fact
};

static struct envelope open_envelope(struct decoder *d, struct span packet)
{
	struct envelope e = { .cpu = NO_CPU };
	for (struct wire_field field; fast_take_field(&packet, &field);) {
		switch (field.number) {
		case TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID:
			e.sequence = field.value;
			break;
		case TRACE_PACKET_TIMESTAMP:
			e.time = field.value;
			e.has_time = true;
			break;
		case TRACE_PACKET_TIMESTAMP_CLOCK_ID:
			e.clock = field.value;
			break;
		case TRACE_PACKET_SEQUENCE_FLAGS:
		case TRACE_PACKET_INCREMENTAL_STATE_CLEARED:
			// The second is a bool, whose 1 is also the flag's bit in the first.
			e.clears_state |= field.value & TRACE_PACKET_SEQ_INCREMENTAL_STATE_CLEARED;
			break;
		case TRACE_PACKET_PREVIOUS_PACKET_DROPPED:
			e.follows_loss = field.value;
			break;
		case TRACE_PACKET_FTRACE_EVENTS:
			e.bundle = field.bytes;
			break;
		case TRACE_PACKET_TRACK_EVENT:
			e.track_event = field.bytes;
			break;
		case TRACE_PACKET_PROCESS_TREE:
			e.has_facts = true;
			if (!d->lists_processes)
				break;
			// fall through
		case TRACE_PACKET_SYS_STATS:
		case TRACE_PACKET_TRIGGER:
		case TRACE_PACKET_ANDROID_LOG:
		case TRACE_PACKET_JOURNALD_EVENT:
		case TRACE_PACKET_PROCESS_STATS:
		case TRACE_PACKET_PERF_SAMPLE:
		case TRACE_PACKET_STACK_SAMPLE:
			e.samples = field.bytes;
			e.samples_number = field.number;
			break;
		case TRACE_PACKET_CPU:
			e.cpu = field.value < TRANSLATOR_MAX_CPUS ? field.value : NO_CPU;
			break;
		case TRACE_PACKET_LOST_EVENT_COUNT:
			e.lost = field.value;
			e.marks_loss = true;
			break;
		case TRACE_PACKET_MACHINE_ID:
			e.machine_id = field.value;
			break;
		case TRACE_PACKET_PART:
			e.part = field.bytes;
			break;
		case TRACE_PACKET_COMPLETE_UNTIL:
			d->complete_until = field.value;
			break;
		default:
			e.has_facts |= field.type == WIRE_DELIMITED;
		}
	}
	return e;
}

// The lost packets may have held switches, so it is no longer known which task runs on any CPU. A
// sequence that has named no CPU has lost only track events.
static void add_lost_packets(struct decoder *d)
{
	FOR_EACH(slot, d->sequence->cpus.slots, d->sequence->cpus.capacity)
		if (slot->value)
			decoder_cpu(d, slot->key)->knows_task = false;
	decoder_add_loss(
		d, (struct record){ .time = d->sequence->latest, .tid = NO_TID, .cpu = NO_CPU },
		(struct loss){ .is_of_track = !d->sequence->cpus.count,
			       .may_hide_slices = d->sequence->has_track_events });
}

static void begin_part(struct decoder *d, uint32_t machine_id, struct span part)
{
	struct trace_facts *facts = d->facts;
	d->part = (uint32_t)wire_get_uint(part, PART_NUMBER);
	facts->part_count = MAX(facts->part_count, d->part);
	if (d->is_prescan)
		map_set(&facts->prescanned_parts, d->part, true);
	d->host = facts_machine(facts, machine_id, NULL);
	if (!d->host)
		return;
	if (!d->host->path)
		d->host->path = wire_get_string(part, PART_PATH);
	if (wire_get_uint(part, PART_SHARES_CLOCK))
		d->host->timeline = facts->machines[0];
}

uint64_t decoder_add(struct decoder *d, struct span packet)
{
	struct envelope e = open_envelope(d, packet);
	d->earliest = UINT64_MAX;
	if (UNLIKELY(e.part.data)) {
		begin_part(d, (uint32_t)e.machine_id, e.part);
		return UINT64_MAX;
	}
	if (UNLIKELY(d->complete_until && !e.sequence && !e.bundle.data && !e.track_event.data))
		return UINT64_MAX; // the packet has only complete_until, and belongs to no machine
	bool is_known = decoder_select_sequence(d, (uint32_t)e.machine_id, e.sequence);
	if (!d->sequence)
		return UINT64_MAX;
	// The first packet of a sequence always has the mark of a loss, which then means nothing.
	if (is_known && e.follows_loss && e.sequence != SERVICE_SEQUENCE_ID)
		add_lost_packets(d);
	if (e.clears_state)
		decoder_clear_incremental_state(d);
	if (e.has_facts)
		FOR_EACH_FIELD(field, packet)
			add_fact(d, field, e.time);

	// The time is converted even for a packet without events, since it advances an incremental
	// clock.
	uint32_t clock = e.clock ? (uint32_t)e.clock : d->sequence->default_clock;
	struct record record = { .time = e.has_time ? decoder_boot_time(d, clock, e.time) : 0,
				 .tid = NO_TID,
				 .cpu = (uint16_t)e.cpu,
				 .origin = d->sequence->origin };
	record.time += d->machine->to_timeline;
	if (e.bundle.data) {
		decode_bundle(d, e.bundle);
	} else if (e.track_event.data) {
		d->earliest = d->sequence->latest = record.time;
		d->sequence->has_track_events = true;
		if (e.marks_loss)
			decoder_add_loss(d, record,
					 (struct loss){ e.lost, .is_of_track = true,
							.may_hide_slices = true });
		else if (d->sorter)
			decode_track_event(d, e.track_event, record);
	} else if (e.samples_number == TRACE_PACKET_ANDROID_LOG ||
		   e.samples_number == TRACE_PACKET_JOURNALD_EVENT) {
		decode_logs(d, packet, e.samples_number, e.samples, record);
	} else if (e.samples_number == TRACE_PACKET_TRIGGER) {
		decode_trigger(d, e.samples, record);
	} else if (e.samples.data) {
		d->earliest = record.time;
		bool has_stack = e.samples_number == TRACE_PACKET_PERF_SAMPLE ||
				 e.samples_number == TRACE_PACKET_STACK_SAMPLE;
		if (d->sorter && has_stack)
			decode_stack_sample(d, e.samples_number, e.samples, record);
		else if (d->sorter)
			decode_samples(d, e.samples_number, e.samples, record);
	}
	return d->earliest;
}
