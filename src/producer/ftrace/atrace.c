#include "producer/ftrace/atrace.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/program.h"
#include "base/system.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define ATRACE "/system/bin/atrace"

enum {
	SDK_WITH_USERSPACE_ONLY = 28, // Android 9
	SDK_WITH_PREFER_SDK = 36,
};

// Anything else could pass for an option.
static bool is_category(const char *name)
{
	return text_only_has(name, TEXT_IDENTIFIER "-.") && *name != '-';
}

static bool is_app(const char *name)
{
	return *name && !strchr(name, ',');
}

struct wishes {
	struct strings categories, apps, without_sdk;
};

static void wishes_deinit(struct wishes *wishes)
{
	strings_deinit(&wishes->categories);
	strings_deinit(&wishes->apps);
	strings_deinit(&wishes->without_sdk);
}

static void add_wishes(struct wishes *wishes, const Pb__FtraceConfig *config)
{
	const struct strings prefer_sdk = { config->atrace_categories_prefer_sdk,
					    config->n_atrace_categories_prefer_sdk };
	FOR_EACH(name, config->atrace_categories, config->n_atrace_categories) {
		if (is_category(*name))
			strings_add(&wishes->categories, *name);
		if (!strings_contain(&prefer_sdk, *name))
			strings_add(&wishes->without_sdk, *name);
	}
	FOR_EACH(name, config->atrace_apps, config->n_atrace_apps)
		if (is_app(*name))
			strings_add(&wishes->apps, *name);
	strings_sort(&wishes->categories);
	strings_sort(&wishes->apps);
}

// Runs the command unless it is the one in force. After one that `ends`, none is.
static void apply(const struct strings *command, bool ends, char **in_force, struct buffer *errors)
{
	AUTO_FREE char *text = strings_join(command, " ");
	if (*in_force ? text_equal(*in_force, text) : ends)
		return;
	struct failure err;
	if (program_run(ATRACE, command, STDERR_FILENO, errors, &err) < 0)
		buffer_printf(errors, "%s\n", err.message);
	// Even a failed run may have switched something on.
	free(*in_force);
	*in_force = ends ? NULL : TAKE_PTR(text);
}

static void update_sdk(struct atrace *atrace, const struct wishes *wishes, struct buffer *errors)
{
	AUTO(strings_deinit) struct strings command = { 0 };
	strings_add(&command, "atrace");
	strings_add(&command, "--prefer_sdk");
	FOR_EACH(name, wishes->categories.items, wishes->categories.count)
		if (!strings_contain(&wishes->without_sdk, *name))
			strings_add(&command, *name);
	apply(&command, command.count == 2, &atrace->preferring_sdk, errors);
}

static void update(struct atrace *atrace, struct buffer *errors)
{
	AUTO(wishes_deinit) struct wishes wishes = { 0 };
	FOR_EACH(user, atrace->users, atrace->user_count)
		add_wishes(&wishes, *user);
	if (atrace->sdk_version >= SDK_WITH_PREFER_SDK)
		update_sdk(atrace, &wishes, errors);

	bool ends = !wishes.categories.count && !wishes.apps.count;
	AUTO(strings_deinit) struct strings command = { 0 };
	strings_add(&command, "atrace");
	strings_add(&command, ends ? "--async_stop" : "--async_start");
	if (atrace->sdk_version >= SDK_WITH_USERSPACE_ONLY)
		strings_add(&command, "--only_userspace");
	FOR_EACH(name, wishes.categories.items, wishes.categories.count)
		strings_add(&command, *name);
	if (wishes.apps.count) {
		AUTO_FREE char *apps = strings_join(&wishes.apps, ",");
		strings_add(&command, "-a");
		strings_add(&command, apps);
	}
	apply(&command, ends, &atrace->running, errors);
}

void atrace_join(struct atrace *atrace, const Pb__FtraceConfig *config, bool is_alone,
		 struct buffer *errors)
{
	if ((!config->n_atrace_categories && !config->n_atrace_apps) || access(ATRACE, F_OK) < 0)
		return;
	if (!atrace->sdk_version) {
		AUTO_FREE char *version = system_android_property("ro.build.version.sdk");
		atrace->sdk_version = version ? text_leading_u64(version) : UINT64_MAX;
	}
	if (atrace->sdk_version < SDK_WITH_USERSPACE_ONLY && !is_alone) {
		buffer_printf(errors, "before Android 9, atrace would reset the buffer of the "
				      "session that is already recording\n");
		return;
	}
	FOR_EACH(name, config->atrace_categories, config->n_atrace_categories)
		if (!is_category(*name))
			buffer_printf(errors, "\"%.100s\" cannot be a category\n", *name);
	FOR_EACH(name, config->atrace_apps, config->n_atrace_apps)
		if (!is_app(*name))
			buffer_printf(errors, "\"%.100s\" cannot be one app\n", *name);
	*APPEND(atrace->users, atrace->user_count) = config;
	update(atrace, errors);
}

void atrace_leave(struct atrace *atrace, const Pb__FtraceConfig *config)
{
	FOR_EACH(user, atrace->users, atrace->user_count) {
		if (*user != config)
			continue;
		*user = atrace->users[--atrace->user_count];
		AUTO(buffer_deinit) struct buffer errors = { 0 };
		update(atrace, &errors);
		if (errors.size)
			log_warning("atrace: %s", text_trim(buffer_text(&errors)));
		break;
	}
	if (!atrace->user_count)
		free(TAKE_PTR(atrace->users));
}

void atrace_describe(struct buffer *out)
{
	const struct strings command = { (char *[]){ "atrace", "--list_categories" }, 2 };
	AUTO(buffer_deinit) struct buffer listing = { 0 };
	struct failure err;
	if (access(ATRACE, F_OK) < 0)
		return;
	if (program_run(ATRACE, &command, STDOUT_FILENO, &listing, &err) < 0)
		log_warning("cannot list the atrace categories: %s", err.message);
	for (char *cursor = buffer_text(&listing), *line; (line = text_next_line(&cursor));) {
		char *dash = strstr(line, " - ");
		if (!dash || out->size > PROGRAM_MAX_OUTPUT)
			continue;
		*dash = '\0';
		size_t begun = wire_begin(out, FTRACE_DESCRIPTOR_ATRACE_CATEGORIES);
		wire_string(out, FTRACE_DESCRIPTOR_ATRACE_CATEGORY_NAME, text_trim(line));
		wire_string(out, FTRACE_DESCRIPTOR_ATRACE_CATEGORY_DESCRIPTION,
			    text_trim(dash + strlen(" - ")));
		wire_end(out, begun);
	}
}
