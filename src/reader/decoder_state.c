#include "reader/decoder_state.h"

#include <inttypes.h>
#include <stdio.h>

#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	// The limit on all that is kept for sequences: interned texts, clocks and CPUs.
	MAX_STATE_BYTES = 256 << 20,
	ENTRY_BYTES = 64, // charged for each entry, besides its contents
	MAX_SAMPLE_DEFAULTS_BYTES = 4 << 10,
};

// Charges a new entry against the limit. If it does not fit, it counts as unreadable.
static bool charge(struct decoder *d, size_t bytes)
{
	if (bytes + ENTRY_BYTES > MAX_STATE_BYTES - d->state_bytes) {
		d->facts->unreadable++;
		return false;
	}
	d->state_bytes += bytes + ENTRY_BYTES;
	return true;
}

void decoder_deinit(struct decoder *d)
{
	FOR_EACH(slot, d->sequences.slots, d->sequences.capacity) {
		if (!slot->value)
			continue;
		struct sequence_state *sequence = map_get_pointer(&d->sequences, slot->key);
		map_deinit(&sequence->interned);
		buffer_deinit(&sequence->texts);
		map_deinit(&sequence->stacks);
		buffer_deinit(&sequence->sample_defaults);
		free(sequence->clocks);
		map_free_pointers(&sequence->cpus);
		map_deinit(&sequence->types);
		free(sequence);
	}
	map_deinit(&d->sequences);
	free(d->names);
	buffer_deinit(&d->scratch);
	buffer_deinit(&d->descriptor);
}

static struct sequence_state *add_sequence(struct decoder *d, uint32_t machine_id, uint64_t key)
{
	struct machine *machine = facts_machine(d->facts, machine_id, d->host);
	int origin = machine ? facts_origin(d->facts, machine, d->part, NO_BYTES) : -1;
	if (origin < 0 || !charge(d, sizeof(struct sequence_state)))
		return NULL;
	struct sequence_state *sequence = xcalloc(1, sizeof(*sequence));
	sequence->machine = machine;
	sequence->origin = (uint16_t)origin;
	map_set(&d->sequences, key, (uintptr_t)sequence);
	return sequence;
}

bool decoder_select_sequence(struct decoder *d, uint32_t machine_id, uint64_t id)
{
	// The ids 0 and SERVICE_SEQUENCE_ID occur in every part, so each part gets keys of its own
	// for them, from the top of the range. All other ids are unique already.
	uint64_t key = id > SERVICE_SEQUENCE_ID ? (uint32_t)id : UINT32_MAX - 2 * d->part - id;
	key = (uint32_t)key | (uint64_t)machine_id << 32;
	struct sequence_state *known = map_get_pointer(&d->sequences, key);
	d->sequence = known ? known : add_sequence(d, machine_id, key);
	if (d->sequence) {
		d->machine = d->sequence->machine;
		d->sorter = d->is_prescan ? NULL : &d->machine->timeline->sorter;
	}
	return known;
}

void decoder_end_streams(struct decoder *d)
{
	FOR_EACH(slot, d->sequences.slots, d->sequences.capacity) {
		if (!slot->value)
			continue;
		const struct sequence_state *sequence = map_get_pointer(&d->sequences, slot->key);
		FOR_EACH(entry, sequence->cpus.slots, sequence->cpus.capacity) {
			const struct cpu_state *cpu =
				entry->value ? map_get_pointer(&sequence->cpus, entry->key) : NULL;
			if (cpu && cpu->last_time)
				map_set(&d->facts->stream_ends,
					stream_end_key(sequence->machine, (uint32_t)entry->key,
						       cpu->last_time),
					true);
		}
	}
}

void decoder_set_type(struct decoder *d, uint64_t number, const struct event_type *type)
{
	struct map *types = &d->sequence->types;
	if (type && (map_get(types, number) || charge(d, 0)))
		map_set(types, number, (uintptr_t)type);
}

// The field numbers of the tables that are kept are all below 32.
#define TABLE(name) (UINT32_C(1) << INTERNED_DATA_##name)
#define TEXT_TABLES                                                                         \
	(TABLE(EVENT_NAMES) | TABLE(DEBUG_ANNOTATION_NAMES) | TABLE(KERNEL_SYMBOLS) |       \
	 TABLE(DEBUG_ANNOTATION_STRING_VALUES) | TABLE(FUNCTION_NAMES) | TABLE(BUILD_IDS) | \
	 TABLE(MAPPING_PATHS))
#define MESSAGE_TABLES (TABLE(FRAMES) | TABLE(CALLSTACKS) | TABLE(MAPPINGS))

static uint64_t interned_key(uint32_t table, uint64_t id)
{
	return id * 32 + table;
}

struct span decoder_interned(const struct decoder *d, uint32_t table, uint64_t id)
{
	uint64_t place = map_get(&d->sequence->interned, interned_key(table, id));
	if (!place)
		return NO_BYTES;
	size_t offset = (size_t)(place >> 32) - 1;
	return (struct span){ d->sequence->texts.data + offset, (uint32_t)place };
}

void decoder_add_interned(struct decoder *d, struct span data)
{
	struct sequence_state *sequence = d->sequence;
	FOR_EACH_FIELD(entry, data) {
		uint32_t table = entry->number < 32 ? UINT32_C(1) << entry->number : 0;
		if (!(table & (TEXT_TABLES | MESSAGE_TABLES)))
			continue;
		struct span text = table & TEXT_TABLES
					   ? wire_get_bytes(entry->bytes, INTERNED_STRING_STR)
					   : entry->bytes;
		size_t start = sequence->texts.size;
		// An address inside a kernel function is shown as NAME+0xOFFSET.
		uint64_t offset = entry->number == INTERNED_DATA_KERNEL_SYMBOLS
					  ? wire_get_uint(entry->bytes, INTERNED_STRING_OFFSET)
					  : 0;
		char suffix[24] = "";
		if (offset)
			snprintf(suffix, sizeof(suffix), "+0x%" PRIx64, offset);
		if (!charge(d, text.size + strlen(suffix)))
			return;
		buffer_reserve(&sequence->texts, text.size); // so that even an empty text has data
		buffer_append(&sequence->texts, text.data, text.size);
		buffer_append(&sequence->texts, suffix, strlen(suffix));
		map_set(&sequence->interned,
			interned_key(entry->number,
				     wire_get_uint(entry->bytes, INTERNED_STRING_IID)),
			(uint64_t)(start + 1) << 32 | (sequence->texts.size - start));
	}
}

void decoder_set_defaults(struct decoder *d, struct span defaults)
{
	struct sequence_state *sequence = d->sequence;
	sequence->default_clock =
		(uint32_t)wire_get_uint(defaults, TRACE_PACKET_DEFAULTS_TIMESTAMP_CLOCK_ID);
	sequence->default_track =
		wire_get_uint(wire_get_bytes(defaults, TRACE_PACKET_DEFAULTS_TRACK_EVENT_DEFAULTS),
			      TRACK_EVENT_DEFAULTS_TRACK_UUID);
	struct span samples = wire_get_bytes(defaults, TRACE_PACKET_DEFAULTS_PERF_SAMPLE_DEFAULTS);
	if (!samples.size)
		samples = wire_get_bytes(defaults, TRACE_PACKET_DEFAULTS_STACK_SAMPLE_DEFAULTS);
	sequence->sample_defaults.size = 0;
	buffer_append(&sequence->sample_defaults, samples.data,
		      MIN(samples.size, MAX_SAMPLE_DEFAULTS_BYTES));
}

void decoder_clear_incremental_state(struct decoder *d)
{
	struct sequence_state *sequence = d->sequence;
	d->state_bytes -= sequence->texts.size + sequence->interned.count * ENTRY_BYTES;
	map_deinit(&sequence->interned);
	buffer_deinit(&sequence->texts);
	map_deinit(&sequence->stacks);
	decoder_set_defaults(d, NO_BYTES);
}

static struct trace_clock *find_clock(struct decoder *d, uint64_t id, bool adds)
{
	bool is_own = id >= FIRST_SEQUENCE_CLOCK;
	struct trace_clock **clocks = is_own ? &d->sequence->clocks : &d->machine->clocks;
	size_t *count = is_own ? &d->sequence->clock_count : &d->machine->clock_count;
	FOR_EACH(clock, *clocks, *count)
		if (clock->id == id)
			return clock;
	if (!adds || id > LAST_SEQUENCE_CLOCK || !charge(d, 0))
		return NULL;
	return APPEND(*clocks, *count);
}

uint64_t decoder_boot_time(struct decoder *d, uint32_t id, uint64_t time)
{
	if (!id || id == BUILTIN_CLOCK_BOOTTIME)
		return time;
	struct trace_clock *clock = find_clock(d, id, false);
	if (!clock)
		return time;
	clock->latest = clock->is_incremental ? clock->latest + time : time;
	return clock->latest * clock->unit + clock->to_boot;
}

// Finds the time of a snapshot on the boot clock. That is its own reading of the boot clock if it
// has one, or else that of a clock whose offset is known. Failing both, its first shared clock is
// taken for the boot clock. Returns false if the snapshot has only clocks of its sequence.
static bool find_boot_time(struct decoder *d, struct span snapshot, uint64_t *boot_time)
{
	bool has_shared = false, has_known = false;
	FOR_EACH_NUMBERED(entry, snapshot, CLOCK_SNAPSHOT_CLOCKS) {
		uint64_t id = wire_get_uint(entry->bytes, CLOCK_SNAPSHOT_CLOCK_CLOCK_ID);
		uint64_t time = wire_get_uint(entry->bytes, CLOCK_SNAPSHOT_CLOCK_TIMESTAMP);
		if (id == BUILTIN_CLOCK_BOOTTIME) {
			*boot_time = time;
			return true;
		}
		if (id >= FIRST_SEQUENCE_CLOCK || has_known)
			continue;
		const struct trace_clock *known = find_clock(d, id, false);
		if (known) {
			*boot_time = time + known->to_boot;
			has_known = true;
		} else if (!has_shared) {
			*boot_time = time;
		}
		has_shared = true;
	}
	return has_shared;
}

void decoder_add_clock_snapshot(struct decoder *d, struct span snapshot)
{
	uint64_t boot_time = 0;
	if (!find_boot_time(d, snapshot, &boot_time))
		return;
	FOR_EACH_NUMBERED(entry, snapshot, CLOCK_SNAPSHOT_CLOCKS) {
		struct span reading = entry->bytes;
		uint64_t id = wire_get_uint(reading, CLOCK_SNAPSHOT_CLOCK_CLOCK_ID);
		struct trace_clock *clock = find_clock(d, id, true);
		if (!clock)
			continue;
		uint64_t unit = wire_get_uint(reading, CLOCK_SNAPSHOT_CLOCK_UNIT_MULTIPLIER_NS);
		clock->id = (uint32_t)id;
		clock->is_incremental = wire_get_uint(reading, CLOCK_SNAPSHOT_CLOCK_IS_INCREMENTAL);
		clock->unit = MAX(unit, 1);
		clock->latest = wire_get_uint(reading, CLOCK_SNAPSHOT_CLOCK_TIMESTAMP);
		clock->to_boot = boot_time - clock->latest * clock->unit;
	}
}

struct cpu_state *decoder_cpu(struct decoder *d, uint64_t number)
{
	struct cpu_state *cpu = map_get_pointer(&d->sequence->cpus, number);
	if (!cpu && number < TRANSLATOR_MAX_CPUS && charge(d, sizeof(*cpu))) {
		cpu = xcalloc(1, sizeof(*cpu));
		map_set(&d->sequence->cpus, number, (uintptr_t)cpu);
	}
	return cpu;
}

void decoder_add_loss(struct decoder *d, struct record record, struct loss loss)
{
	record.type = EVENT_LOSS;
	record.origin = d->sequence->origin;
	loss.default_track = d->sequence->default_track;
	if (d->sorter)
		sorter_add(d->sorter, &record, (struct span){ &loss, sizeof(loss) });
}
