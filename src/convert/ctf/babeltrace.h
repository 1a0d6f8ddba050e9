// Our interface to libbabeltrace2: loading it, opening traces, its errors, and reading fields.
//
// The library is loaded at run time, so that only a process that reads CTF pays for it. Its
// function bt_NAME is called as bt.NAME. Any call may crash on bad input: see convert/ctf/import.h.
#pragma once

#include <babeltrace2/babeltrace.h>
#include <stdbool.h>

#include "base/failure.h"
#include "base/span.h"
#include "base/string_list.h"

// clang-format off
#define BABELTRACE_FUNCTIONS(X) \
	X(clock_class_cycles_to_ns_from_origin) X(clock_snapshot_get_ns_from_origin) \
	X(component_sink_borrow_input_port_by_index_const) \
	X(component_source_borrow_output_port_by_index_const) X(component_source_get_output_port_count) \
	X(current_thread_take_error) X(error_borrow_cause_by_index) X(error_cause_get_message) \
	X(error_get_cause_count) X(error_release) \
	X(event_borrow_class_const) X(event_borrow_common_context_field_const) \
	X(event_borrow_payload_field_const) X(event_borrow_specific_context_field_const) \
	X(event_class_get_name) \
	X(field_array_borrow_element_field_by_index_const) X(field_array_get_length) \
	X(field_bit_array_get_value_as_integer) X(field_bool_get_value) \
	X(field_option_borrow_field_const) X(get_maximal_mip_version) \
	X(field_borrow_class_const) X(field_class_array_borrow_element_field_class_const) \
	X(field_class_get_type) X(field_class_integer_get_preferred_display_base) \
	X(field_class_structure_borrow_member_by_index_const) X(field_class_structure_get_member_count) \
	X(field_class_structure_member_get_name) X(field_class_variant_option_get_name) \
	X(field_enumeration_signed_get_mapping_labels) X(field_enumeration_unsigned_get_mapping_labels) \
	X(field_get_class_type) X(field_integer_signed_get_value) X(field_integer_unsigned_get_value) \
	X(field_real_double_precision_get_value) X(field_real_single_precision_get_value) \
	X(field_string_get_length) X(field_string_get_value) \
	X(field_structure_borrow_member_field_by_index_const) \
	X(field_structure_borrow_member_field_by_name_const) \
	X(field_variant_borrow_selected_option_class_const) \
	X(field_variant_borrow_selected_option_field_const) \
	X(graph_add_simple_sink_component) X(graph_add_source_component) X(graph_connect_ports) \
	X(graph_create) X(graph_put_ref) X(graph_run_once) X(logging_set_global_level) \
	X(message_discarded_events_borrow_beginning_default_clock_snapshot_const) \
	X(message_discarded_events_get_count) \
	X(message_discarded_packets_borrow_beginning_default_clock_snapshot_const) \
	X(message_discarded_packets_get_count) \
	X(message_event_borrow_default_clock_snapshot_const) X(message_event_borrow_event_const) \
	X(message_get_type) X(message_iterator_next) X(message_packet_beginning_borrow_packet_const) \
	X(message_put_ref) X(message_stream_beginning_borrow_stream_const) \
	X(packet_borrow_context_field_const) \
	X(plugin_borrow_source_component_class_by_name_const) X(plugin_find) \
	X(query_executor_create) X(query_executor_query) \
	X(stream_borrow_class_const) X(stream_borrow_trace_const) X(stream_get_name) \
	X(stream_class_borrow_default_clock_class_const) \
	X(stream_class_discarded_events_have_default_clock_snapshots) \
	X(stream_class_discarded_packets_have_default_clock_snapshots) \
	X(trace_borrow_environment_entry_value_by_name_const) \
	X(value_array_append_string_element) X(value_get_type) X(value_integer_signed_get) \
	X(value_map_borrow_entry_value_const) X(value_map_create) \
	X(value_map_insert_empty_array_entry) X(value_map_insert_string_entry) X(value_string_get)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): a name being declared
#define BABELTRACE_MEMBER(name) __typeof__(bt_##name) *name;
extern struct babeltrace_functions {
	BABELTRACE_FUNCTIONS(BABELTRACE_MEMBER)
} bt;

// Must come first. Redirects the process's standard error, which only our own log then reaches.
int babeltrace_load(struct failure *err);

// False before version 2.1.
bool babeltrace_reads_ctf2(void);

// The UUID of the trace in a folder, valid until the process exits. NULL if the trace has none, or
// its metadata is bad.
const char *babeltrace_trace_uuid(const char *folder);

// Whether the library can open the trace in a folder. It checks the metadata and the packets'
// headers, but no events.
bool babeltrace_accepts(const char *folder);

// Opens folders that are parts of one trace, and gives an iterator for each stream. The caller
// frees the array, also after a failure; the iterators are valid until the process exits.
int babeltrace_open(const struct strings *folders, bt_message_iterator ***iterators, size_t *count,
		    struct failure *err);

// Moves the library's pending error into `err`. Returns false if there is none. An error must be
// taken before the next call into the library, which would abort.
bool babeltrace_take_error(struct failure *err);
// The same after a call that has failed: fills `err` even if the call left no error.
void babeltrace_explain(struct failure *err);

// These three accept NULL for a field. For a field that is absent or of another type they
// return NULL, false or an empty string.
const bt_field *ctf_member(const bt_field *structure, const char *name);
bool ctf_integer(const bt_field *field, uint64_t *value);
const char *ctf_text(const bt_field *field);

// False unless the field is a BLOB, which only CTF 2 has.
bool ctf_blob(const bt_field *field, struct span *bytes);

// The field must be a structure, or NULL.
static inline uint64_t ctf_member_count(const bt_field *structure)
{
	if (!structure)
		return 0;
	return bt.field_class_structure_get_member_count(bt.field_borrow_class_const(structure));
}

// The name is valid until the process exits.
static inline const char *ctf_member_name(const bt_field *structure, uint64_t index)
{
	return bt.field_class_structure_member_get_name(
		bt.field_class_structure_borrow_member_by_index_const(
			bt.field_borrow_class_const(structure), index));
}

// The value of an integer member, or `otherwise` if there is no such member.
static inline uint64_t ctf_number(const bt_field *structure, const char *name, uint64_t otherwise)
{
	uint64_t value;
	return ctf_integer(ctf_member(structure, name), &value) ? value : otherwise;
}
