#include "reader/decoder.h"

#include "base/cleanup.h"
#include "reader/values.h"
#include "trace_numbers.h"

enum {
	// For all that sequences keep: interned texts, clocks and CPUs.
	MAX_STATE_BYTES = 256 << 20,
	ENTRY_BYTES = 64,
	MAX_TRACKS = 1 << 20,
	MAX_TRACK_NAME = 1024,
	MAX_INSTANCES = 4096,
};

static bool has_room(struct decoder *d, size_t bytes)
{
	bool fits = bytes + ENTRY_BYTES <= MAX_STATE_BYTES - d->state_bytes;
	d->state_bytes += fits ? bytes + ENTRY_BYTES : 0;
	d->facts->unreadable += !fits;
	return fits;
}

void decoder_deinit(struct decoder *d)
{
	FOR_EACH(slot, d->sequences.slots, d->sequences.capacity) {
		if (!slot->value)
			continue;
		struct sequence_state *sequence = map_get_pointer(&d->sequences, slot->key);
		map_deinit(&sequence->interned);
		buffer_deinit(&sequence->texts);
		free(sequence->clocks);
		map_free_pointers(&sequence->cpus);
		free(sequence);
	}
	map_deinit(&d->sequences);
	map_deinit(&d->described);
	free(d->clocks);
	free(d->names);
	buffer_deinit(&d->scratch);
	buffer_deinit(&d->descriptor);
}

static uint64_t interned_key(uint32_t table, uint64_t id)
{
	return id * 32 + table;
}

struct span decoder_interned(const struct decoder *d, uint32_t table, uint64_t id)
{
	uint64_t place = map_get(&d->sequence->interned, interned_key(table, id));
	return place ? (struct span){ d->sequence->texts.data + (place >> 32) - 1, (uint32_t)place }
		     : NO_BYTES;
}

static void add_interned(struct decoder *d, struct span data)
{
	struct sequence_state *sequence = d->sequence;
	FOR_EACH_FIELD(entry, data) {
		if (entry->number != INTERNED_DATA_EVENT_NAMES &&
		    entry->number != INTERNED_DATA_DEBUG_ANNOTATION_NAMES &&
		    entry->number != INTERNED_DATA_KERNEL_SYMBOLS &&
		    entry->number != INTERNED_DATA_DEBUG_ANNOTATION_STRING_VALUES)
			continue;
		struct span text = wire_get_bytes(entry->bytes, INTERNED_STRING_STR);
		if (!has_room(d, text.size))
			return;
		buffer_reserve(&sequence->texts, text.size);
		map_set(&sequence->interned,
			interned_key(entry->number,
				     wire_get_uint(entry->bytes, INTERNED_STRING_IID)),
			(uint64_t)(sequence->texts.size + 1) << 32 | text.size);
		buffer_append(&sequence->texts, text.data, text.size);
	}
}

static void clear_state(struct decoder *d)
{
	struct sequence_state *sequence = d->sequence;
	d->state_bytes -= sequence->texts.size + sequence->interned.count * ENTRY_BYTES;
	map_deinit(&sequence->interned);
	buffer_deinit(&sequence->texts);
	sequence->default_track = sequence->default_clock = 0;
}

static struct trace_clock *find_clock(struct decoder *d, uint64_t id, bool adds)
{
	bool is_own = id >= FIRST_SEQUENCE_CLOCK;
	struct trace_clock **clocks = is_own ? &d->sequence->clocks : &d->clocks;
	size_t *count = is_own ? &d->sequence->clock_count : &d->clock_count;
	FOR_EACH(clock, *clocks, *count)
		if (clock->id == id)
			return clock;
	return adds && id <= LAST_SEQUENCE_CLOCK && has_room(d, 0) ? APPEND(*clocks, *count) : NULL;
}

uint64_t decoder_boot_time(struct decoder *d, uint32_t id, uint64_t time)
{
	struct trace_clock *clock =
		id && id != BUILTIN_CLOCK_BOOTTIME ? find_clock(d, id, false) : NULL;
	if (!clock)
		return time;
	clock->latest = clock->is_incremental ? clock->latest + time : time;
	return clock->latest * clock->unit + clock->to_boot;
}

// Each clock is placed against the boot clock, or else against another that has been.
static void add_clocks(struct decoder *d, struct span snapshot)
{
	uint64_t boot_time = 0;
	int best = 0;
	FOR_EACH_NUMBERED(entry, snapshot, CLOCK_SNAPSHOT_CLOCKS) {
		uint64_t id = wire_get_uint(entry->bytes, CLOCK_SNAPSHOT_CLOCK_CLOCK_ID);
		const struct trace_clock *known = find_clock(d, id, false);
		int rank = id == BUILTIN_CLOCK_BOOTTIME ? 3
			   : id >= FIRST_SEQUENCE_CLOCK ? 0
			   : known			? 2
							: 1;
		if (rank <= best)
			continue;
		best = rank;
		boot_time = wire_get_uint(entry->bytes, CLOCK_SNAPSHOT_CLOCK_TIMESTAMP) +
			    (rank == 2 ? known->to_boot : 0);
	}
	FOR_EACH_NUMBERED(entry, snapshot, CLOCK_SNAPSHOT_CLOCKS) {
#define GET(name) wire_get_uint(entry->bytes, CLOCK_SNAPSHOT_CLOCK_##name)
		struct trace_clock *clock = best ? find_clock(d, GET(CLOCK_ID), true) : NULL;
		uint64_t unit = MAX(GET(UNIT_MULTIPLIER_NS), 1);
		if (clock)
			*clock = (struct trace_clock){ (uint32_t)GET(CLOCK_ID), GET(IS_INCREMENTAL),
						       unit, boot_time - GET(TIMESTAMP) * unit,
						       GET(TIMESTAMP) };
#undef GET
	}
}

struct cpu_track *decoder_cpu(struct decoder *d, uint64_t number)
{
	struct cpu_track *cpu = map_get_pointer(&d->sequence->cpus, number);
	if (!cpu && number < TRANSLATOR_MAX_CPUS && has_room(d, sizeof(*cpu)))
		map_set(&d->sequence->cpus, number, (uintptr_t)(cpu = xcalloc(1, sizeof(*cpu))));
	return cpu;
}

// The kernel's counters need not start at 0.
static void add_stats(struct decoder *d, struct span stats)
{
	bool is_start = wire_get_uint(stats, FTRACE_STATS_PHASE) == FTRACE_STATS_START_OF_TRACE;
	FOR_EACH_NUMBERED(entry, stats, FTRACE_STATS_CPU_STATS) {
#define GET(name) wire_get_uint(entry->bytes, FTRACE_CPU_STATS_##name)
		uint64_t number = GET(CPU),
			 lost = GET(OVERRUN) + GET(COMMIT_OVERRUN) + GET(DROPPED_EVENTS);
#undef GET
		struct cpu_track *cpu = decoder_cpu(d, number);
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
	facts->unreadable += !track && facts->tracks.count == MAX_TRACKS;
	if (!track && facts->tracks.count == MAX_TRACKS)
		return;
	struct span name = wire_get_bytes(descriptor, TRACK_DESCRIPTOR_NAME);
	name = name.size ? name : wire_get_bytes(descriptor, TRACK_DESCRIPTOR_STATIC_NAME);
	name.size = MIN(name.size, MAX_TRACK_NAME);
	track = xrealloc(track, sizeof(*track) + name.size + 1);
	map_set(&facts->tracks, uuid, (uintptr_t)track);
	*(char *)(name.size ? mempcpy(track->name, name.data, name.size) : track->name) = '\0';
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

void decoder_add_loss(struct decoder *d, struct record record, struct loss loss)
{
	record.type = EVENT_LOSS;
	if (d->sorter)
		sorter_add(d->sorter, &record, (struct span){ &loss, sizeof(loss) });
}

// What of a packet is not an event.
static void add_fact(struct decoder *d, const struct wire_field *field)
{
	struct span bytes = field->bytes;
	switch (field->number) {
	case TRACE_PACKET_INTERNED_DATA:
		if (d->sorter)
			add_interned(d, bytes);
		break;
	case TRACE_PACKET_TRACE_PACKET_DEFAULTS:
		d->sequence->default_clock =
			(uint32_t)wire_get_uint(bytes, TRACE_PACKET_DEFAULTS_TIMESTAMP_CLOCK_ID);
		d->sequence->default_track = wire_get_uint(
			wire_get_bytes(bytes, TRACE_PACKET_DEFAULTS_TRACK_EVENT_DEFAULTS),
			TRACK_EVENT_DEFAULTS_TRACK_UUID);
		break;
	case TRACE_PACKET_CLOCK_SNAPSHOT:
		add_clocks(d, bytes);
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

struct envelope {
	uint64_t sequence, time, clock, cpu, lost;
	struct span bundle, track_event;
	bool has_time, clears_state, follows_loss, marks_loss, has_facts;
};

static struct envelope open_envelope(struct decoder *d, struct span packet)
{
	struct envelope e = { .cpu = NO_CPU };
	for (struct wire_field field; take_field_quickly(&packet, &field);) {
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

// Compact events must not be blamed on a task that may have stopped running meanwhile.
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
	d->sequence = map_get_pointer(&d->sequences, e.sequence);
	if (!d->sequence) {
		if (!has_room(d, sizeof(*d->sequence)))
			return UINT64_MAX;
		d->sequence = xcalloc(1, sizeof(*d->sequence));
		map_set(&d->sequences, e.sequence, (uintptr_t)d->sequence);
	} else if (e.follows_loss && e.sequence != SERVICE_SEQUENCE_ID) {
		add_lost_packets(d); // the first packet of a sequence always has the mark
	}
	if (e.clears_state)
		clear_state(d);
	if (e.has_facts)
		FOR_EACH_FIELD(field, packet)
			add_fact(d, field);

	// Any packet's time moves an incremental clock on.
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
