#include "convert/system_packets.h"

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/writer.h"

void write_system_info(struct packet_sink *sink, const char *release, const char *machine,
		       const char *boot_id)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	size_t info = wire_begin(&packet, TRACE_PACKET_SYSTEM_INFO);
	size_t utsname = wire_begin(&packet, SYSTEM_INFO_UTSNAME);
	wire_string(&packet, UTSNAME_SYSNAME, "Linux");
	if (release && *release)
		wire_string(&packet, UTSNAME_RELEASE, release);
	if (machine && *machine)
		wire_string(&packet, UTSNAME_MACHINE, machine);
	wire_end(&packet, utsname);
	if (boot_id && *boot_id)
		wire_string(&packet, SYSTEM_INFO_BOOT_ID, boot_id);
	wire_end(&packet, info);
	sink_send(sink, &packet);
}

// This writes a rename event, because an entry of the process tree would also have to state the
// thread's process, which may not be known.
void write_thread_name(struct packet_sink *sink, uint64_t time, uint32_t tid, struct span name)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_uint(&packet, TRACE_PACKET_TIMESTAMP, time);
	size_t event = wire_begin(&packet, TRACE_PACKET_GENERIC_KERNEL_TASK_RENAME_EVENT);
	wire_uint(&packet, GENERIC_KERNEL_TASK_RENAME_EVENT_TID, tid);
	wire_span(&packet, GENERIC_KERNEL_TASK_RENAME_EVENT_COMM, name);
	wire_end(&packet, event);
	sink_send(sink, &packet);
}

void write_thread_group(struct packet_sink *sink, uint64_t time, uint32_t tid, uint32_t pid)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_uint(&packet, TRACE_PACKET_TIMESTAMP, time);
	size_t tree = wire_begin(&packet, TRACE_PACKET_PROCESS_TREE);
	size_t thread = wire_begin(&packet, PROCESS_TREE_THREADS);
	wire_uint(&packet, PROCESS_TREE_THREAD_TID, tid);
	wire_uint(&packet, PROCESS_TREE_THREAD_TGID, pid);
	wire_end(&packet, thread);
	wire_end(&packet, tree);
	sink_send(sink, &packet);
}
