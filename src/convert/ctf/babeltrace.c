#include "convert/ctf/babeltrace.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/library.h"
#include "base/log.h"
#include "base/scratch.h"
#include "base/text.h"
#include "convert/ctf/watchdog.h"

struct babeltrace_functions bt;

enum {
	MAX_MESSAGE = 400
};

static const char NO_REASON[] = "it gives no reason";

static const bt_component_class_source *ctf_source_class; // source.ctf.fs
static bool is_stderr_captured;

// Version 2.1 added these, and the headers that we are built with may be older.
#define FIELD_CLASS_TYPE_BLOB (UINT64_C(1) << 29)
static const uint8_t *(*blob_get_data)(const bt_field *field);
static uint64_t (*blob_get_length)(const bt_field *field);

#define SONAME "libbabeltrace2.so.0"

// The version of the protocol between the library's components. CTF 2 needs 1.
static uint64_t mip_version;

// The library prints failed assertions to standard error, in colour and with text from the trace,
// which must not reach the terminal. But only its log there says what is wrong with metadata. So
// standard error becomes a scratch file, and our own log moves to a copy of the old descriptor.
static void capture_stderr(void)
{
	int copy = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	FILE *log = copy < 0 ? NULL : fdopen(copy, "w");
	AUTO_CLOSE int capture = scratch_open(&(struct failure){ 0 });
	if (capture < 0)
		capture = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (!log || capture < 0)
		return;
	setvbuf(log, NULL, _IONBF, 0);
	log_set_stream(log);
	dup2(capture, STDERR_FILENO);
	is_stderr_captured = true;
}

static void clear_captured_log(void)
{
	if (is_stderr_captured && ftruncate(STDERR_FILENO, 0) == 0)
		lseek(STDERR_FILENO, 0, SEEK_SET);
}

LIBRARY_DEFINE_LOADER(bt, SONAME, BABELTRACE_FUNCTIONS, bt_)

int babeltrace_load(struct failure *err)
{
	const char *problem = load_bt();
	if (problem)
		return refuse(err,
			      "reading CTF needs libbabeltrace2 (Debian's libbabeltrace2-0): %s",
			      problem);
	static const struct library_function later[] = {
		{ "bt_field_blob_get_data_const", &blob_get_data },
		{ "bt_field_blob_get_length", &blob_get_length },
	};
	if (bt.get_maximal_mip_version() && !library_load(SONAME, later, ARRAY_SIZE(later)))
		mip_version = 1;
	bt.logging_set_global_level(BT_LOGGING_LEVEL_NONE);
	capture_stderr();
	// The metadata's parser has a level of its own, and only it knows the line of an error.
	setenv("BABELTRACE_PLUGIN_CTF_METADATA_LOG_LEVEL", "E", true);
	const bt_plugin *plugin;
	if (bt.plugin_find("ctf", true, false, true, true, false, &plugin) ==
	    BT_PLUGIN_FIND_STATUS_OK)
		ctf_source_class =
			bt.plugin_borrow_source_component_class_by_name_const(plugin, "fs");
	if (!ctf_source_class)
		return refuse(
			err, "reading CTF needs libbabeltrace2's ctf plugin, which it cannot find");
	return 0;
}

bool babeltrace_reads_ctf2(void)
{
	return mip_version > 0;
}

// The library's messages have the form "Sentence: key=value, ...". The pairs are mostly its own
// addresses, so only the sentence is kept.
static void set_failure(struct failure *err, const char *text)
{
	if (text_after(text, "Cannot handle state"))
		text = "an event cannot be decoded, or runs past the end of its packet";
	size_t size = strcspn(text, "\n");
	const char *equals = memchr(text, '=', size);
	const char *colon = equals ? memrchr(text, ':', (size_t)(equals - text)) : NULL;
	if (colon)
		size = (size_t)(colon - text);
	failure_set(err, 0, "libbabeltrace2: %.*s", (int)MIN(size, MAX_MESSAGE), text);
}

bool babeltrace_take_error(struct failure *err)
{
	const bt_error *error = bt.current_thread_take_error();
	if (!error)
		return false;
	// The first cause is the innermost, and so the most exact.
	const char *text = NO_REASON;
	if (bt.error_get_cause_count(error))
		text = bt.error_cause_get_message(bt.error_borrow_cause_by_index(error, 0));
	set_failure(err, text);
	bt.error_release(error);
	return true;
}

void babeltrace_explain(struct failure *err)
{
	if (!babeltrace_take_error(err))
		set_failure(err, NO_REASON);
}

// Like babeltrace_explain, but prefers the first line of the captured log, which has the form
// "DATE TIME PID TID LEVEL TAG FUNCTION@FILE:LINE [COMPONENT] MESSAGE". The component is optional.
static void explain_from_log(struct failure *err)
{
	babeltrace_explain(err);
	AUTO(buffer_deinit) struct buffer log = { 0 };
	if (is_stderr_captured)
		file_read_at(STDERR_FILENO, 0, 4 * (size_t)MAX_MESSAGE, &log);
	const char *place = strchr(buffer_text(&log), '@');
	const char *space = place ? strchr(place, ' ') : NULL;
	if (space && space[1] == '[')
		space = strchr(space + 1, ' ');
	if (space)
		set_failure(err, space + 1);
}

// The plugin names a trace's UUID as the "group" of its folder.
const char *babeltrace_trace_uuid(const char *folder)
{
	watchdog_feed();
	bt_value *parameters = bt.value_map_create();
	bt_query_executor *query = NULL;
	if (parameters && !bt.value_map_insert_string_entry(parameters, "type", "directory") &&
	    !bt.value_map_insert_string_entry(parameters, "input", folder))
		query = bt.query_executor_create(
			bt_component_class_source_as_component_class_const(ctf_source_class),
			"babeltrace.support-info", parameters);
	const bt_value *answer;
	if (!query ||
	    bt.query_executor_query(query, &answer) != BT_QUERY_EXECUTOR_QUERY_STATUS_OK) {
		babeltrace_take_error(&(struct failure){ 0 });
		return NULL;
	}
	if (bt.value_get_type(answer) != BT_VALUE_TYPE_MAP)
		return NULL;
	const bt_value *group = bt.value_map_borrow_entry_value_const(answer, "group");
	return group ? bt.value_string_get(group) : NULL;
}

// Creating the source parses the metadata and indexes the packets. Returns NULL on failure.
static const bt_component_source *add_source(bt_graph *graph, const char *const *folders,
					     size_t count)
{
	watchdog_feed();
	bt_value *parameters = bt.value_map_create();
	bt_value *inputs;
	if (!parameters || bt.value_map_insert_empty_array_entry(parameters, "inputs", &inputs))
		return NULL;
	FOR_EACH(folder, folders, count)
		if (bt.value_array_append_string_element(inputs, *folder))
			return NULL;
	const bt_component_source *source;
	if (bt.graph_add_source_component(graph, ctf_source_class, "source", parameters,
					  BT_LOGGING_LEVEL_ERROR, &source))
		return NULL;
	return source;
}

bool babeltrace_accepts(const char *folder)
{
	bt_graph *graph = bt.graph_create(mip_version);
	bool is_accepted = graph && add_source(graph, &folder, 1);
	babeltrace_take_error(&(struct failure){ 0 });
	bt.graph_put_ref(graph);
	return is_accepted;
}

static bt_graph_simple_sink_component_initialize_func_status
keep_iterator(bt_message_iterator *iterator, void *slot)
{
	*(bt_message_iterator **)slot = iterator;
	return BT_GRAPH_SIMPLE_SINK_COMPONENT_INITIALIZE_FUNC_STATUS_OK;
}

static bt_graph_simple_sink_component_consume_func_status
consume_nothing(bt_message_iterator *iterator, void *slot)
{
	(void)iterator;
	(void)slot;
	return BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_OK;
}

// The library gives iterators only to sinks. So each of the source's ports gets a sink that does
// nothing but keep its iterator, and the graph runs once to initialize the sinks.
static bool make_iterators(bt_graph *graph, const bt_component_source *source,
			   bt_message_iterator **iterators, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		AUTO_FREE char *name = xasprintf("%zu", i);
		const bt_component_sink *sink;
		if (bt.graph_add_simple_sink_component(graph, name, keep_iterator, consume_nothing,
						       NULL, &iterators[i], &sink))
			return false;
		if (bt.graph_connect_ports(
			    graph, bt.component_source_borrow_output_port_by_index_const(source, i),
			    bt.component_sink_borrow_input_port_by_index_const(sink, 0), NULL))
			return false;
	}
	return !count || bt.graph_run_once(graph) == BT_GRAPH_RUN_ONCE_STATUS_OK;
}

int babeltrace_open(const struct strings *folders, bt_message_iterator ***iterators, size_t *count,
		    struct failure *err)
{
	clear_captured_log();
	bt_graph *graph = bt.graph_create(mip_version);
	const bt_component_source *source = NULL;
	if (graph)
		source = add_source(graph, (const char *const *)folders->items, folders->count);
	*count = source ? (size_t)bt.component_source_get_output_port_count(source) : 0;
	*iterators = xcalloc(*count + 1, sizeof(bt_message_iterator *));
	if (source && make_iterators(graph, source, *iterators, *count))
		return 0;
	explain_from_log(err);
	return -EINVAL;
}

const bt_field *ctf_member(const bt_field *structure, const char *name)
{
	if (!structure || bt.field_get_class_type(structure) != BT_FIELD_CLASS_TYPE_STRUCTURE)
		return NULL;
	return bt.field_structure_borrow_member_field_by_name_const(structure, name);
}

int ctf_member_index(const bt_field *structure, const char *name)
{
	for (uint64_t i = 0; i < ctf_member_count(structure); i++)
		if (text_equal(ctf_member_name(structure, i), name))
			return (int)i;
	return -1;
}

bool ctf_integer(const bt_field *field, uint64_t *value)
{
	if (!field)
		return false;
	bt_field_class_type type = bt.field_get_class_type(field);
	if (!bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_INTEGER))
		return false;
	if (bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER))
		*value = (uint64_t)bt.field_integer_signed_get_value(field);
	else
		*value = bt.field_integer_unsigned_get_value(field);
	return true;
}

bool ctf_blob(const bt_field *field, struct span *bytes)
{
	if (!(bt.field_get_class_type(field) & FIELD_CLASS_TYPE_BLOB))
		return false;
	*bytes = (struct span){ blob_get_data(field), (size_t)blob_get_length(field) };
	return true;
}

const char *ctf_text(const bt_field *field)
{
	if (!field || bt.field_get_class_type(field) != BT_FIELD_CLASS_TYPE_STRING)
		return "";
	// Version 2.0 reuses field objects, and leaves the earlier text in a string that is now
	// empty.
	if (!bt.field_string_get_length(field))
		return "";
	return bt.field_string_get_value(field);
}
