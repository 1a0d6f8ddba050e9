#include "ftrace/control/filter.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/nearest.h"
#include "base/text.h"
#include "ftrace/control/tracefs_instances.h"

#define REFUSED "the kernel refuses the filter: "

// Every filter may use these, beside the fields of its event.
static const char *const generic_fields[] = {
	"CPU", "cpu", "common_cpu", "COMM", "comm", "common_comm", "STACKTRACE", "stacktrace",
};

// Returns the next field that a filter tests, for the caller to free, or NULL at the filter's end.
// A field begins each comparison, and && or || ends one.
static char *next_field(const char **cursor)
{
	const char *at = *cursor + strspn(*cursor, TEXT_SPACE "(!");
	if (!*at)
		return NULL;
	char *field = xstrndup(at, strspn(at, TEXT_IDENTIFIER));
	for (char quote = 0; *at && (quote || (!text_after(at, "&&") && !text_after(at, "||")));
	     at++)
		if (*at == quote)
			quote = 0;
		else if (!quote && strchr("\"'", *at))
			quote = *at;
	*cursor = *at ? at + 2 : at;
	return field;
}

static int check_field(const struct event_format *format, const char *field, struct failure *err)
{
	FOR_EACH(generic, generic_fields, ARRAY_SIZE(generic_fields))
		if (text_equal(*generic, field))
			return 0;
	if (!*field || format_field(format, field))
		return 0;
	struct nearest nearest = { .wanted = field };
	FOR_EACH(candidate, format->fields, format->field_count)
		nearest_consider(&nearest, candidate->name);
	return refuse(err, REFUSED "%s/%s has no field \"%.100s\"; the nearest is \"%s\"",
		      format->group, format->name, field, or_empty(nearest.best));
}

// Sets `err` only if it fails.
static int check_fields(const struct tracefs *fs, const char *event, const char *filter,
			struct failure *err)
{
	AUTO_FREE char *copy = xstrdup(event);
	char *name = copy;
	const char *group = strsep(&name, "/");
	AUTO(format_deinit) struct event_format format = { 0 };
	const struct page_layout any_layout = { .long_size = sizeof(long) };
	if (tracefs_load_format(fs, &any_layout, group, name, &format, &(struct failure){ 0 }) < 0)
		return 0;
	for (const char *cursor = filter;;) {
		AUTO_FREE char *field = next_field(&cursor);
		if (!field)
			return 0;
		if (check_field(&format, field, err) < 0)
			return -EINVAL;
	}
}

int filter_set(const struct tracefs *fs, const char *event, const char *filter, struct failure *err)
{
	AUTO_FREE char *path = xasprintf("events/%s/filter", event);
	int result = tracefs_write(fs, path, O_TRUNC, filter, err);
	if (result == 0)
		return 0;

	// The file now holds the kernel's complaint, until it is cleared.
	AUTO_FREE char *complaint = file_text(fs->fd, "%s", path);
	const char *cause = complaint ? text_value_of(complaint, "parse_error") : NULL;
	if (!cause)
		return result;
	if (check_fields(fs, event, filter, err) == 0)
		failure_set(err, 0, REFUSED "%.*s; `traceferry list --fields %s` names the fields",
			    (int)strcspn(cause, "\n"), cause, event);
	file_write(fs->fd, path, O_TRUNC, "0");
	return result;
}

int filter_test(const struct tracefs *top, const char *event, const char *filter,
		struct failure *err)
{
	AUTO_FREE char *name = tracefs_new_instance_name("");
	if (tracefs_make_instance(top, name, err) < 0)
		return check_fields(top, event, filter, err);
	struct tracefs fs;
	int result;
	if (tracefs_open_instance(&fs, top, name, err) == 0)
		result = filter_set(&fs, event, filter, err);
	else
		result = check_fields(top, event, filter, err);
	tracefs_close(&fs);
	tracefs_remove_instance(top, name);
	return result;
}
