// Packets that describe the machine and the threads of an input that is no Perfetto trace.
#pragma once

#include "wire/sink.h"

// Perfetto's importer takes the names of system calls from the machine, and the meaning of task
// states from the kernel's release. Each text may be NULL or empty.
void write_system_info(struct packet_sink *sink, const char *release, const char *machine,
		       const char *boot_id);
void write_thread_name(struct packet_sink *sink, uint64_t time, uint32_t tid, struct span name);
void write_thread_group(struct packet_sink *sink, uint64_t time, uint32_t tid, uint32_t pid);
