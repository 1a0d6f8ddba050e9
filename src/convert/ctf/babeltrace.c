#include "convert/ctf/babeltrace.h"

#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/library.h"
#include "base/log.h"
#include "base/scratch.h"
#include "base/text.h"

struct babeltrace_functions bt;

enum {
	MAX_MESSAGE = 400
};

static const char NO_REASON[] = "it gives no reason";

static bool is_chatter_hidden;
static sigjmp_buf escape;
static volatile sig_atomic_t is_guarded;

static void on_crash(int number)
{
	if (is_guarded)
		siglongjmp(escape,
			   number); // NOLINT(bugprone-signal-handler,cert-sig30-c): POSIX allows it
	signal(number, SIG_DFL);
	raise(number);
}

// It prints its failed assertions, in colour and with text from the trace. But only its log says
// what is wrong with metadata, so that is kept.
static void hide_chatter(void)
{
	int copy = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	FILE *log = copy < 0 ? NULL : fdopen(copy, "w");
	AUTO_CLOSE int chatter = scratch_open(&(struct failure){ 0 });
	if (chatter < 0)
		chatter = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (!log || chatter < 0)
		return;
	setvbuf(log, NULL, _IONBF, 0);
	log_set_stream(log);
	dup2(chatter, STDERR_FILENO);
	is_chatter_hidden = true;
}

void babeltrace_forget_log(void)
{
	if (is_chatter_hidden && ftruncate(STDERR_FILENO, 0) == 0)
		lseek(STDERR_FILENO, 0, SEEK_SET);
}

int babeltrace_load(const bt_component_class_source **reader, struct failure *err)
{
#define ENTRY(name) { "bt_" #name, &bt.name },
	static const struct library_function functions[] = { BABELTRACE_FUNCTIONS(ENTRY) };
	const char *problem = library_load("libbabeltrace2.so.0", functions, ARRAY_SIZE(functions));
	if (problem)
		return refuse(err,
			      "reading CTF needs libbabeltrace2 (Debian's libbabeltrace2-0): %s",
			      problem);
	bt.logging_set_global_level(BT_LOGGING_LEVEL_NONE);
	hide_chatter();
	// The metadata's parser has a level of its own, and only it knows the line of an error.
	setenv("BABELTRACE_PLUGIN_CTF_METADATA_LOG_LEVEL", "E", true);
	const bt_plugin *plugin;
	if (bt.plugin_find("ctf", true, false, true, true, false, &plugin) !=
		    BT_PLUGIN_FIND_STATUS_OK ||
	    !(*reader = bt.plugin_borrow_source_component_class_by_name_const(plugin, "fs")))
		return refuse(
			err, "reading CTF needs libbabeltrace2's ctf plugin, which it cannot find");

	// GLib ends a process that is out of memory with SIGTRAP.
	static const int crashes[] = { SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP };
	FOR_EACH(number, crashes, ARRAY_SIZE(crashes))
		sigaction(*number,
			  &(struct sigaction){ .sa_handler = on_crash, .sa_flags = SA_NODEFER },
			  NULL);
	return 0;
}

// After its sentence a message has "key=value" pairs, mostly the library's addresses.
static void word_failure(struct failure *err, const char *text)
{
	if (text_after(text, "Cannot handle state"))
		text = "an event cannot be decoded, or runs past the end of its packet";
	size_t size = strcspn(text, "\n");
	const char *equals = memchr(text, '=', size);
	const char *colon = equals ? memrchr(text, ':', (size_t)(equals - text)) : NULL;
	failure_set(err, 0, "libbabeltrace2: %.*s",
		    (int)MIN(colon ? (size_t)(colon - text) : size, MAX_MESSAGE), text);
}

// The first cause is the most exact.
bool babeltrace_take_error(struct failure *err)
{
	const bt_error *error = bt.current_thread_take_error();
	if (!error)
		return false;
	word_failure(err,
		     bt.error_get_cause_count(error)
			     ? bt.error_cause_get_message(bt.error_borrow_cause_by_index(error, 0))
			     : NO_REASON);
	bt.error_release(error);
	return true;
}

void babeltrace_explain(struct failure *err)
{
	if (!babeltrace_take_error(err))
		word_failure(err, NO_REASON);
}

// A line of the log has its time and such, FUNCTION@FILE:LINE, the component in brackets, and then
// the message.
void babeltrace_explain_from_log(struct failure *err)
{
	babeltrace_explain(err);
	AUTO(buffer_deinit) struct buffer log = { 0 };
	if (is_chatter_hidden)
		read_at(STDERR_FILENO, 0, 4 * (size_t)MAX_MESSAGE, &log);
	const char *place = strchr(buffer_text(&log), '@'),
		   *text = place ? strchr(place, ' ') : NULL;
	if (text && text[1] == '[')
		text = strchr(text + 1, ' ');
	if (text)
		word_failure(err, text + 1);
}

bool babeltrace_guard(void (*call)(void *context), void *context, struct failure *err)
{
	int number = sigsetjmp(escape, 0);
	is_guarded = !number;
	if (number) {
		bt.current_thread_take_error();
		failure_set(err, 0, "libbabeltrace2 crashed (%s)", strsignal(number));
		return false;
	}
	call(context);
	is_guarded = false;
	return true;
}

const bt_field *ctf_member(const bt_field *structure, const char *name)
{
	return structure && bt.field_get_class_type(structure) == BT_FIELD_CLASS_TYPE_STRUCTURE
		       ? bt.field_structure_borrow_member_field_by_name_const(structure, name)
		       : NULL;
}

bool ctf_integer(const bt_field *field, uint64_t *value)
{
	bt_field_class_type type =
		field ? bt.field_get_class_type(field) : BT_FIELD_CLASS_TYPE_STRING;
	if (!bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_INTEGER))
		return false;
	*value = bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER)
			 ? (uint64_t)bt.field_integer_signed_get_value(field)
			 : bt.field_integer_unsigned_get_value(field);
	return true;
}

// Version 2.0 uses fields again, and leaves the earlier text in one that is now empty.
const char *ctf_text(const bt_field *field)
{
	return field && bt.field_get_class_type(field) == BT_FIELD_CLASS_TYPE_STRING &&
			       bt.field_string_get_length(field)
		       ? bt.field_string_get_value(field)
		       : "";
}
