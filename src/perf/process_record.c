#include "perf/process_record.h"

#include <linux/perf_event.h>
#include <sys/sysmacros.h>

#include "base/bytes.h"

// The kernel's records, which <linux/perf_event.h> describes only in comments.
union record {
	struct perf_event_header header;
	struct {
		struct perf_event_header header;
		uint32_t pid, tid;
		uint64_t start, size, offset;
		uint32_t major, minor;
		uint64_t inode, generation;
		uint32_t protection, flags;
		// The path follows.
	} mmap2;
	struct {
		struct perf_event_header header;
		uint32_t pid, tid;
		// The name follows.
	} comm;
	struct {
		struct perf_event_header header;
		uint32_t pid, parent_pid, tid, parent_tid;
	} task; // a fork or an exit
	struct {
		struct perf_event_header header;
		uint64_t id, count;
	} lost;
};

uint64_t process_event_time(struct span record)
{
	return load_u64(span_from(record, record.size - sizeof(uint64_t)).data, HOST_IS_BIG_ENDIAN);
}

enum process_event_kind process_event_decode(const void *bytes, struct process_event *out)
{
	const union record *record = bytes;
	switch (record->header.type) {
	case PERF_RECORD_MMAP2: {
		const char *path = (const char *)bytes + sizeof(record->mmap2);
		out->pid = record->mmap2.pid;
		out->tid = record->mmap2.tid;
		out->mapping = (struct mapping){ .pid = record->mmap2.pid,
						 .start = record->mmap2.start,
						 .size = record->mmap2.size,
						 .offset = record->mmap2.offset,
						 .inode = record->mmap2.inode,
						 .path = path };
		return mapping_has_file(&out->mapping) ? PROCESS_EVENT_MAP
						       : PROCESS_EVENT_MAP_MEMORY;
	}
	case PERF_RECORD_COMM:
		out->pid = record->comm.pid;
		out->tid = record->comm.tid;
		out->name = (const char *)bytes + sizeof(record->comm);
		return record->header.misc & PERF_RECORD_MISC_COMM_EXEC ? PROCESS_EVENT_EXEC
									: PROCESS_EVENT_RENAME;
	case PERF_RECORD_FORK:
		out->pid = record->task.pid;
		out->tid = record->task.tid;
		out->parent_pid = record->task.parent_pid;
		out->parent_tid = record->task.parent_tid;
		return out->pid == out->parent_pid ? PROCESS_EVENT_NEW_THREAD : PROCESS_EVENT_FORK;
	case PERF_RECORD_EXIT:
		out->pid = record->task.pid;
		out->tid = record->task.tid;
		return PROCESS_EVENT_EXIT;
	case PERF_RECORD_LOST:
		out->lost_count = record->lost.count;
		return PROCESS_EVENT_LOST;
	default:
		return PROCESS_EVENT_OTHER;
	}
}
