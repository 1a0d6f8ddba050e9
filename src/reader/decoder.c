#include "reader/decoder.h"

#include "reader/bundles.h"
#include "reader/track_events.h"
#include "trace_numbers.h"
#include "wire/fast_reader.h"

enum {
	MAX_TRACKS = 1 << 20,
	MAX_TRACK_NAME = 1024,
	MAX_INSTANCES = 4096,
};

// The kernel's counters need not start at 0.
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
			d->facts->lost[number] += lost - cpu->lost;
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

static void add_processes(struct threads *threads, struct span tree)
{
	FOR_EACH_FIELD(entry, tree) {
		if (entry->number == PROCESS_TREE_PROCESSES)
			threads_name_process(
				threads, wire_get_uint(entry->bytes, PROCESS_TREE_PROCESS_PID),
				first_bytes(entry->bytes, PROCESS_TREE_PROCESS_CMDLINE));
		else if (entry->number == PROCESS_TREE_THREADS)
			threads_fill_in(threads,
					wire_get_uint(entry->bytes, PROCESS_TREE_THREAD_TID),
					wire_get_uint(entry->bytes, PROCESS_TREE_THREAD_TGID),
					wire_get_bytes(entry->bytes, PROCESS_TREE_THREAD_NAME));
	}
}

static void add_track(struct trace_facts *facts, struct span descriptor)
{
	uint64_t uuid = wire_get_uint(descriptor, TRACK_DESCRIPTOR_UUID);
	struct track *track = map_get_pointer(&facts->tracks, uuid);
	if (!track && facts->tracks.count == MAX_TRACKS) {
		facts->unreadable++;
		return;
	}
	struct span name = wire_get_bytes(descriptor, TRACK_DESCRIPTOR_NAME);
	if (!name.size)
		name = wire_get_bytes(descriptor, TRACK_DESCRIPTOR_STATIC_NAME);
	name.size = MIN(name.size, MAX_TRACK_NAME);
	track = xrealloc(track, sizeof(*track) + name.size + 1);
	map_set(&facts->tracks, uuid, (uintptr_t)track);
	if (name.size)
		memcpy(track->name, name.data, name.size);
	track->name[name.size] = '\0';
	track->parent = wire_get_uint(descriptor, TRACK_DESCRIPTOR_PARENT_UUID);
	track->tid = NO_TID;

	struct span thread = wire_get_bytes(descriptor, TRACK_DESCRIPTOR_THREAD);
	struct span process = wire_get_bytes(descriptor, TRACK_DESCRIPTOR_PROCESS);
	if (thread.data) {
		track->tid = (uint32_t)wire_get_uint(thread, THREAD_DESCRIPTOR_TID);
		threads_fill_in(&facts->threads, track->tid,
				wire_get_uint(thread, THREAD_DESCRIPTOR_PID),
				wire_get_bytes(thread, THREAD_DESCRIPTOR_THREAD_NAME));
	} else if (process.data) {
		track->tid = (uint32_t)wire_get_uint(process, PROCESS_DESCRIPTOR_PID);
		threads_name_process(&facts->threads, track->tid,
				     wire_get_bytes(process, PROCESS_DESCRIPTOR_PROCESS_NAME));
	}
}

static void add_system(struct trace_facts *facts, struct span system)
{
	struct span names = wire_get_bytes(system, SYSTEM_INFO_UTSNAME);
	if (!facts->release && wire_get_bytes(names, UTSNAME_RELEASE).size)
		facts->release = wire_get_string(names, UTSNAME_RELEASE);
	if (!facts->machine && wire_get_bytes(names, UTSNAME_MACHINE).size)
		facts->machine = wire_get_string(names, UTSNAME_MACHINE);
}

static void add_instance(struct decoder *d, struct span name)
{
	struct strings *instances = &d->facts->instances;
	if (!d->sorter || instances->count == MAX_INSTANCES || !name.size)
		return;
	strings_addf(instances, "%.*s", (int)MIN(name.size, MAX_TRACK_NAME),
		     (const char *)name.data);
	d->sequence->instance = (uint16_t)instances->count;
}

// Takes a field of a packet that holds no event.
static void add_fact(struct decoder *d, const struct wire_field *field)
{
	struct span bytes = field->bytes;
	switch (field->number) {
	case TRACE_PACKET_INTERNED_DATA:
		if (d->sorter)
			decoder_add_interned(d, bytes);
		break;
	case TRACE_PACKET_TRACE_PACKET_DEFAULTS:
		d->sequence->default_clock =
			(uint32_t)wire_get_uint(bytes, TRACE_PACKET_DEFAULTS_TIMESTAMP_CLOCK_ID);
		d->sequence->default_track = wire_get_uint(
			wire_get_bytes(bytes, TRACE_PACKET_DEFAULTS_TRACK_EVENT_DEFAULTS),
			TRACK_EVENT_DEFAULTS_TRACK_UUID);
		break;
	case TRACE_PACKET_CLOCK_SNAPSHOT:
		decoder_add_clock_snapshot(d, bytes);
		break;
	case TRACE_PACKET_FTRACE_STATS:
		if (d->sorter)
			add_stats(d, bytes);
		break;
	case TRACE_PACKET_PROCESS_TREE:
		add_processes(&d->facts->threads, bytes);
		break;
	case TRACE_PACKET_GENERIC_KERNEL_TASK_RENAME_EVENT:
		threads_fill_in(&d->facts->threads,
				wire_get_uint(bytes, GENERIC_KERNEL_TASK_RENAME_EVENT_TID), 0,
				wire_get_bytes(bytes, GENERIC_KERNEL_TASK_RENAME_EVENT_COMM));
		break;
	case TRACE_PACKET_TRACK_DESCRIPTOR:
		add_track(d->facts, bytes);
		break;
	case TRACE_PACKET_SYSTEM_INFO:
		add_system(d->facts, bytes);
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
	uint64_t sequence, time, clock, cpu, lost;
	struct span bundle, track_event;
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
		case TRACE_PACKET_INCREMENTAL_STATE_CLEARED: // a bool, whose 1 is also the flag's
							     // bit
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
		case TRACE_PACKET_CPU:
			e.cpu = field.value < TRANSLATOR_MAX_CPUS ? field.value : NO_CPU;
			break;
		case TRACE_PACKET_LOST_EVENT_COUNT:
			e.lost = field.value;
			e.marks_loss = true;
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
		(struct loss){ 0, !d->sequence->cpus.count });
}

uint64_t decoder_add(struct decoder *d, struct span packet)
{
	struct envelope e = open_envelope(d, packet);
	d->earliest = UINT64_MAX;
	bool is_known = decoder_select_sequence(d, e.sequence);
	if (!d->sequence)
		return UINT64_MAX;
	// The first packet of a sequence always has the mark of a loss, which then means nothing.
	if (is_known && e.follows_loss && e.sequence != SERVICE_SEQUENCE_ID)
		add_lost_packets(d);
	if (e.clears_state)
		decoder_clear_incremental_state(d);
	if (e.has_facts)
		FOR_EACH_FIELD(field, packet)
			add_fact(d, field);

	// The time is converted even for a packet without events, since it advances an incremental
	// clock.
	uint32_t clock = e.clock ? (uint32_t)e.clock : d->sequence->default_clock;
	struct record record = { .time = e.has_time ? decoder_boot_time(d, clock, e.time) : 0,
				 .tid = NO_TID,
				 .cpu = (uint16_t)e.cpu };
	if (e.bundle.data) {
		decode_bundle(d, e.bundle);
	} else if (e.track_event.data) {
		d->earliest = d->sequence->latest = record.time;
		if (e.marks_loss)
			decoder_add_loss(d, record, (struct loss){ e.lost, true });
		else if (d->sorter)
			decode_track_event(d, e.track_event, record);
	}
	return d->earliest;
}
