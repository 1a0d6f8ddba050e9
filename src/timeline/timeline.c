#include "timeline/timeline.h"

#include "base/cleanup.h"
#include "base/heap.h"

enum {
	FIRST_FEED = 1 << 16, // the ids of feeds come after those of events
	// When the queues hold more than this, they are emptied, although earlier records may still
	// come. Only a clock that is far off makes them grow so much.
	MAX_WAITING_BYTES = 64 << 20,
};

struct listener {
	timeline_handler *handle;
	void *context;
	uint32_t min_size;   // of a record that has all the fields
	uint32_t pid_offset; // of common_pid, or 0 if there is none
	struct listener *next;
};

// A queue is a run of entries, each followed by its record:
//
//   | time | id | size | record, padded to 8 bytes | time | id | size | ...
struct entry {
	uint64_t time;
	uint32_t id; // of the event or the feed
	uint32_t size;
};

struct queue {
	struct buffer entries;
	size_t read_offset;
	uint32_t cpu;
	uint64_t read_until; // if the CPU has more pages waiting, the time that was reached; else 0
};

struct timeline {
	struct page_layout layout;
	struct listener **by_event; // a list for each event id
	struct listener *feeds;
	size_t event_count, feed_count;
	struct queue *queues; // two for each CPU: the first for its pages, the second for feeds
	size_t queue_count;
	uint64_t skipped_until;
};

struct timeline *timeline_create(const struct page_layout *layout)
{
	struct timeline *timeline = xcalloc(1, sizeof(*timeline));
	timeline->layout = *layout;
	return timeline;
}

void timeline_destroy(struct timeline *timeline)
{
	if (!timeline)
		return;
	FOR_EACH(first, timeline->by_event, timeline->event_count)
		FOR_EACH_LINKED(listener, *first)
			free(listener);
	FOR_EACH(queue, timeline->queues, timeline->queue_count)
		buffer_deinit(&queue->entries);
	free(timeline->by_event);
	free(timeline->feeds);
	free(timeline->queues);
	free(timeline);
}

void timeline_listen(struct timeline *timeline, const struct event_format *format,
		     timeline_handler *handle, void *context)
{
	while (timeline->event_count <= format->id)
		*APPEND(timeline->by_event, timeline->event_count) = NULL;
	struct listener **end = &timeline->by_event[format->id];
	while (*end)
		end = &(*end)->next;
	struct listener *listener = *end = xmalloc(sizeof(*listener));
	const struct field_format *pid = format_field(format, "common_pid");
	*listener = (struct listener){ .handle = handle,
				       .context = context,
				       .pid_offset = pid ? pid->offset : 0 };
	FOR_EACH(field, format->fields, format->field_count) {
		uint64_t field_end = MIN((uint64_t)field->offset + field->size, UINT32_MAX);
		listener->min_size = MAX(listener->min_size, (uint32_t)field_end);
	}
}

uint32_t timeline_add_feed(struct timeline *timeline, timeline_handler *handle, void *context)
{
	*APPEND(timeline->feeds, timeline->feed_count) =
		(struct listener){ .handle = handle, .context = context };
	return (uint32_t)(FIRST_FEED + timeline->feed_count - 1);
}

static struct queue *queue_of(struct timeline *timeline, uint32_t cpu, bool of_feeds)
{
	while (timeline->queue_count <= 2 * (size_t)cpu + of_feeds) {
		uint32_t next_cpu = (uint32_t)(timeline->queue_count / 2);
		APPEND(timeline->queues, timeline->queue_count)->cpu = next_cpu;
	}
	return &timeline->queues[2 * (size_t)cpu + of_feeds];
}

static size_t stored_size(size_t record_size)
{
	return sizeof(struct entry) + (record_size + 7) / 8 * 8;
}

// A page and a queue both have PAGE_SLACK bytes to spare, so the record is copied in blocks of that
// size, which needs no call.
static ALWAYS_INLINE uint8_t *store(uint8_t *out, struct entry entry, const uint8_t *record)
{
	memcpy(out, &entry, sizeof(entry));
	for (size_t at = 0; at < entry.size; at += PAGE_SLACK)
		memcpy(out + sizeof(entry) + at, record + at, PAGE_SLACK);
	return out + stored_size(entry.size);
}

void timeline_add_page(struct timeline *timeline, uint32_t cpu, const uint8_t *page,
		       uint64_t to_boot, bool is_behind)
{
	struct queue *queue = queue_of(timeline, cpu, false);
	struct page_cursor cursor;
	struct page_record record;
	if (!page_open(&cursor, &timeline->layout, page, &(struct page_loss){ 0 }))
		return; // the translator reports the corrupt page
	// The smallest record takes 8 bytes of a page, and three times that here.
	uint8_t *out = buffer_reserve(&queue->entries, 3 * timeline->layout.size + PAGE_SLACK);
	while (page_next(&cursor, timeline->layout.big_endian, &record) == PAGE_RECORD) {
		uint16_t id = load_u16(record.data, timeline->layout.big_endian);
		if (id >= timeline->event_count || !timeline->by_event[id])
			continue;
		const struct entry entry = { cursor.timestamp + to_boot, id,
					     (uint32_t)record.size };
		out = store(out, entry, record.data);
	}
	queue->entries.size = (size_t)(out - queue->entries.data);
	queue->read_until = is_behind ? cursor.timestamp + to_boot : 0;
}

void timeline_add_record(struct timeline *timeline, uint32_t feed, uint32_t cpu, uint64_t time,
			 struct span record)
{
	struct buffer *entries = &queue_of(timeline, cpu, true)->entries;
	const struct entry entry = { time, feed, (uint32_t)record.size };
	uint8_t *out = buffer_reserve(entries, stored_size(record.size) + PAGE_SLACK);
	memcpy(mempcpy(out, &entry, sizeof(entry)), record.data, record.size);
	entries->size += stored_size(record.size);
}

// NULL if the queue has been read to its end.
static const struct entry *head_of(const struct queue *queue)
{
	if (queue->read_offset >= queue->entries.size)
		return NULL;
	return (const struct entry *)(queue->entries.data + queue->read_offset);
}

static ALWAYS_INLINE void dispatch(const struct timeline *timeline, const struct entry *entry,
				   uint32_t cpu)
{
	struct timeline_event event = { .time = entry->time,
					.cpu = cpu,
					.record = { (const uint8_t *)(entry + 1), entry->size } };
	const struct listener *listener = entry->id < FIRST_FEED
						  ? timeline->by_event[entry->id]
						  : &timeline->feeds[entry->id - FIRST_FEED];
	for (; listener; listener = listener->next) {
		if (entry->size < listener->min_size)
			continue;
		uint32_t at = listener->pid_offset;
		event.tid = at ? load_u32(event.record.data + at, timeline->layout.big_endian) : 0;
		listener->handle(listener->context, &event);
	}
}

// Passes on one queue's entries up to that time. Returns its next entry, or NULL.
static const struct entry *dispatch_until(const struct timeline *timeline, struct queue *queue,
					  uint64_t until)
{
	const struct entry *entry;
	while ((entry = head_of(queue)) && entry->time <= until) {
		// The entries of a whole pass do not fit in the caches.
		__builtin_prefetch((const uint8_t *)entry + 1024);
		dispatch(timeline, entry, queue->cpu);
		queue->read_offset += stored_size(entry->size);
	}
	return entry;
}

// The earliest queue runs until it meets the next earliest, so the heap is touched once for each
// change of queue and not once for each record.
static void merge_queues(struct timeline *timeline, uint64_t until)
{
	AUTO(heap_deinit) struct heap heads = { 0 };
	for (size_t i = 0; i < timeline->queue_count; i++) {
		const struct entry *head = head_of(&timeline->queues[i]);
		if (head)
			heap_push(&heads,
				  (struct heap_entry){ head->time, i, &timeline->queues[i] });
	}
	while (heads.count && heads.entries[0].time <= until) {
		uint64_t second_time = heap_second_time(&heads);
		const struct entry *next =
			dispatch_until(timeline, heads.entries[0].item, MIN(second_time, until));
		if (next)
			heap_delay_first(&heads, next->time);
		else
			heap_pop(&heads);
	}
}

void timeline_skip_until(struct timeline *timeline, uint64_t time)
{
	timeline->skipped_until = time;
}

void timeline_run(struct timeline *timeline, uint64_t until)
{
	bool is_last = until == UINT64_MAX;
	size_t waiting_bytes = 0;
	FOR_EACH(queue, timeline->queues, timeline->queue_count) {
		if (queue->read_until)
			until = MIN(until, queue->read_until);
		queue->read_until = 0;
		waiting_bytes += queue->entries.size;
		for (const struct entry *entry;
		     (entry = head_of(queue)) && entry->time < timeline->skipped_until;)
			queue->read_offset += stored_size(entry->size);
	}
	if (is_last || waiting_bytes > MAX_WAITING_BYTES)
		until = UINT64_MAX;
	merge_queues(timeline, until);
	FOR_EACH(queue, timeline->queues, timeline->queue_count) {
		buffer_consume(&queue->entries, queue->read_offset);
		queue->read_offset = 0;
	}
}
