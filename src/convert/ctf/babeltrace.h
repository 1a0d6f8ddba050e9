// Our interface to libbabeltrace2: loading it, opening traces, its errors, and reading fields.
//
// The library is loaded at run time, so that only a process that reads CTF pays for it. Its
// function bt_NAME is called as bt.NAME. Any call may crash on bad input: see convert/ctf/import.h.
#pragma once

#include <babeltrace2/babeltrace.h>
#include <stdbool.h>

#include "base/failure.h"
#include "base/library.h"
#include "base/span.h"
#include "base/string_list.h"

// clang-format off
#define BABELTRACE_FUNCTIONS(X, P) \
	X(P, clock_class_cycles_to_ns_from_origin) X(P, clock_snapshot_get_ns_from_origin) \
	X(P, component_sink_borrow_input_port_by_index_const) \
	X(P, component_source_borrow_output_port_by_index_const) \
	X(P, component_source_get_output_port_count) X(P, current_thread_take_error) \
	X(P, error_borrow_cause_by_index) X(P, error_cause_get_message) \
	X(P, error_get_cause_count) X(P, error_release) X(P, event_borrow_class_const) \
	X(P, event_borrow_common_context_field_const) X(P, event_borrow_payload_field_const) \
	X(P, event_borrow_specific_context_field_const) X(P, event_class_get_name) \
	X(P, field_array_borrow_element_field_by_index_const) X(P, field_array_get_length) \
	X(P, field_bit_array_get_value_as_integer) X(P, field_bool_get_value) \
	X(P, field_option_borrow_field_const) X(P, get_maximal_mip_version) \
	X(P, field_borrow_class_const) X(P, field_class_array_borrow_element_field_class_const) \
	X(P, field_class_get_type) X(P, field_class_integer_get_preferred_display_base) \
	X(P, field_class_structure_borrow_member_by_index_const) \
	X(P, field_class_structure_get_member_count) X(P, field_class_structure_member_get_name) \
	X(P, field_class_variant_option_get_name) \
	X(P, field_enumeration_signed_get_mapping_labels) \
	X(P, field_enumeration_unsigned_get_mapping_labels) X(P, field_get_class_type) \
	X(P, field_integer_signed_get_value) X(P, field_integer_unsigned_get_value) \
	X(P, field_real_double_precision_get_value) X(P, field_real_single_precision_get_value) \
	X(P, field_string_get_length) X(P, field_string_get_value) \
	X(P, field_structure_borrow_member_field_by_index_const) \
	X(P, field_structure_borrow_member_field_by_name_const) \
	X(P, field_variant_borrow_selected_option_class_const) \
	X(P, field_variant_borrow_selected_option_field_const) \
	X(P, graph_add_simple_sink_component) X(P, graph_add_source_component) \
	X(P, graph_connect_ports) X(P, graph_create) X(P, graph_put_ref) X(P, graph_run_once) \
	X(P, logging_set_global_level) \
	X(P, message_discarded_events_borrow_beginning_default_clock_snapshot_const) \
	X(P, message_discarded_events_get_count) \
	X(P, message_discarded_packets_borrow_beginning_default_clock_snapshot_const) \
	X(P, message_discarded_packets_get_count) \
	X(P, message_event_borrow_default_clock_snapshot_const) \
	X(P, message_event_borrow_event_const) X(P, message_get_type) \
	X(P, message_iterator_next) X(P, message_packet_beginning_borrow_packet_const) \
	X(P, message_put_ref) X(P, message_stream_beginning_borrow_stream_const) \
	X(P, packet_borrow_context_field_const) \
	X(P, plugin_borrow_source_component_class_by_name_const) X(P, plugin_find) \
	X(P, query_executor_create) X(P, query_executor_query) X(P, stream_borrow_class_const) \
	X(P, stream_borrow_trace_const) X(P, stream_get_name) \
	X(P, stream_class_borrow_default_clock_class_const) \
	X(P, stream_class_discarded_events_have_default_clock_snapshots) \
	X(P, stream_class_discarded_packets_have_default_clock_snapshots) \
	X(P, trace_borrow_environment_entry_value_by_name_const) \
	X(P, value_array_append_string_element) X(P, value_get_type) \
	X(P, value_integer_signed_get) X(P, value_map_borrow_entry_value_const) \
	X(P, value_map_create) X(P, value_map_insert_empty_array_entry) \
	X(P, value_map_insert_string_entry) X(P, value_string_get)
// clang-format on

extern struct babeltrace_functions {
	BABELTRACE_FUNCTIONS(LIBRARY_MEMBER, bt_)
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

// The structure must have that member.
static inline const bt_field *ctf_member_at(const bt_field *structure, uint64_t index)
{
	return bt.field_structure_borrow_member_field_by_index_const(structure, index);
}

// Returns -1 if there is no such member. The field must be a structure, or NULL.
int ctf_member_index(const bt_field *structure, const char *name);

// The value of an integer member, or `otherwise` if there is no such member.
static inline uint64_t ctf_number(const bt_field *structure, const char *name, uint64_t otherwise)
{
	uint64_t value;
	return ctf_integer(ctf_member(structure, name), &value) ? value : otherwise;
}
