#include "timeline/timeline.h"

#include "base/cleanup.h"

enum {
	FIRST_FEED = 1 << 16, // after the ids of events
	// Past this, order gives way to memory. Only a clock that is far off gets there.
	MAX_WAITING = 64 << 20,
};

struct listener {
	timeline_handler *handle;
	void *context;
	uint32_t min_size, pid_offset;
	struct listener *next;
};

// Each entry is this, and the record padded to 8 bytes.
struct entry {
	uint64_t time;
	uint32_t id, size;
};

struct queue {
	struct buffer entries;
	size_t taken;
	uint32_t cpu;
	uint64_t behind_at; // how far it has been read, if not to the end; else 0
};

struct timeline {
	struct page_layout layout;
	struct listener **by_event, *feeds;
	size_t event_count, feed_count;
	struct queue *queues; // two for each CPU: of its pages, and of the feeds
	size_t queue_count;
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
	FOR_EACH(field, format->fields, format->field_count)
		listener->min_size = (uint32_t)MAX(
			listener->min_size, MIN((uint64_t)field->offset + field->size, UINT32_MAX));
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

// A page and a queue both have slack, so a record is copied in blocks, without a call.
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
		return; // the translator reports it
	// The smallest record takes 8 bytes of a page, and three times that here.
	uint8_t *out = buffer_reserve(&queue->entries, 3 * timeline->layout.size + PAGE_SLACK);
	while (page_next(&cursor, timeline->layout.big_endian, &record) == PAGE_RECORD) {
		uint16_t id = load_u16(record.data, timeline->layout.big_endian);
		if (id < timeline->event_count && timeline->by_event[id])
			out = store(out,
				    (struct entry){ cursor.timestamp + to_boot, id,
						    (uint32_t)record.size },
				    record.data);
	}
	queue->entries.size = (size_t)(out - queue->entries.data);
	queue->behind_at = is_behind ? cursor.timestamp + to_boot : 0;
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

static const struct entry *head_of(const struct queue *queue)
{
	return queue->taken < queue->entries.size
		       ? (const struct entry *)(queue->entries.data + queue->taken)
		       : NULL;
}

static void hand_on(const struct timeline *timeline, struct queue *queue, uint64_t until)
{
	for (const struct entry *entry; (entry = head_of(queue)) && entry->time <= until;
	     queue->taken += stored_size(entry->size)) {
		__builtin_prefetch((const uint8_t *)entry + 1024); // a pass outgrows the caches
		struct timeline_event timeline_event = {
			entry->time, queue->cpu, 0, { (const uint8_t *)(entry + 1), entry->size }
		};
		for (const struct listener *listener =
			     entry->id < FIRST_FEED ? timeline->by_event[entry->id]
						    : &timeline->feeds[entry->id - FIRST_FEED];
		     listener; listener = listener->next) {
			if (entry->size < listener->min_size)
				continue;
			timeline_event.tid = listener->pid_offset
						     ? load_u32(timeline_event.record.data +
									listener->pid_offset,
								timeline->layout.big_endian)
						     : 0;
			listener->handle(listener->context, &timeline_event);
		}
	}
}

void timeline_run(struct timeline *timeline, uint64_t until)
{
	size_t waiting = 0;
	bool is_last = until == UINT64_MAX;
	FOR_EACH(queue, timeline->queues, timeline->queue_count) {
		until = queue->behind_at ? MIN(until, queue->behind_at) : until;
		queue->behind_at = 0;
		waiting += queue->entries.size;
	}
	until = is_last || waiting > MAX_WAITING ? UINT64_MAX : until;
	// The earliest queue runs until it meets the next earliest.
	for (;;) {
		struct queue *first = NULL;
		uint64_t second_time = until;
		FOR_EACH(queue, timeline->queues, timeline->queue_count) {
			const struct entry *head = head_of(queue);
			if (!head || head->time > until)
				continue;
			bool is_earlier = !first || head->time < head_of(first)->time;
			if (first)
				second_time = MIN(second_time,
						  is_earlier ? head_of(first)->time : head->time);
			first = is_earlier ? queue : first;
		}
		if (!first)
			break;
		hand_on(timeline, first, second_time);
	}
	FOR_EACH(queue, timeline->queues, timeline->queue_count) {
		buffer_consume(&queue->entries, queue->taken);
		queue->taken = 0;
	}
}
