#include "producer/ftrace/atrace.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/program.h"
#include "base/system.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define ATRACE "/system/bin/atrace"

enum {
	SDK_WITH_USERSPACE_ONLY = 28, // Android 9
	SDK_WITH_PREFER_SDK = 36,
};

// Any other name could be taken for an option of the program.
static bool is_category(const char *name)
{
	return text_only_has(name, TEXT_IDENTIFIER "-.") && *name != '-';
}

// The program takes the apps as one list with commas.
static bool is_app(const char *name)
{
	return *name && !strchr(name, ',');
}

// What the sessions ask for together.
struct request {
	struct strings categories, apps;
	struct strings without_sdk; // the categories for which some session does not prefer the SDK
};

static void request_deinit(struct request *request)
{
	strings_deinit(&request->categories);
	strings_deinit(&request->apps);
	strings_deinit(&request->without_sdk);
}

static void request_add(struct request *request, const Pb__FtraceConfig *config)
{
	const struct strings prefer_sdk = { config->atrace_categories_prefer_sdk,
					    config->n_atrace_categories_prefer_sdk };
	FOR_EACH(name, config->atrace_categories, config->n_atrace_categories) {
		if (is_category(*name))
			strings_add(&request->categories, *name);
		if (!strings_contain(&prefer_sdk, *name))
			strings_add(&request->without_sdk, *name);
	}
	FOR_EACH(name, config->atrace_apps, config->n_atrace_apps)
		if (is_app(*name))
			strings_add(&request->apps, *name);
	strings_sort(&request->categories);
	strings_sort(&request->apps);
}

// Runs a command unless it would change nothing. *in_effect remembers the command that is in
// effect, and is NULL after one that `switches_off`.
static void run_if_changed(const struct strings *command, bool switches_off, char **in_effect,
			   struct buffer *errors)
{
	AUTO_FREE char *text = strings_join(command, " ");
	if (!*in_effect && switches_off)
		return;
	if (*in_effect && text_equal(*in_effect, text))
		return;
	struct failure err;
	if (WAIT_FOR(program_run(ATRACE, command, STDERR_FILENO, errors, &err)) < 0)
		buffer_printf(errors, "%s\n", err.message);
	// Even a failed run may have switched something on.
	free(*in_effect);
	*in_effect = switches_off ? NULL : TAKE_PTR(text);
}

static void update_prefer_sdk(struct atrace *atrace, const struct request *request,
			      struct buffer *errors)
{
	AUTO(strings_deinit) struct strings command = { 0 };
	strings_add(&command, "atrace");
	strings_add(&command, "--prefer_sdk");
	FOR_EACH(name, request->categories.items, request->categories.count)
		if (!strings_contain(&request->without_sdk, *name))
			strings_add(&command, *name);
	bool switches_off = command.count == 2; // no category follows the option
	run_if_changed(&command, switches_off, &atrace->prefer_sdk_command, errors);
}

static void update(struct atrace *atrace, struct buffer *errors)
{
	AUTO(request_deinit) struct request request = { 0 };
	FOR_EACH(joined, atrace->configs, atrace->config_count)
		request_add(&request, *joined);
	if (atrace->sdk_version >= SDK_WITH_PREFER_SDK)
		update_prefer_sdk(atrace, &request, errors);

	bool switches_off = !request.categories.count && !request.apps.count;
	AUTO(strings_deinit) struct strings command = { 0 };
	strings_add(&command, "atrace");
	strings_add(&command, switches_off ? "--async_stop" : "--async_start");
	if (atrace->sdk_version >= SDK_WITH_USERSPACE_ONLY)
		strings_add(&command, "--only_userspace");
	FOR_EACH(name, request.categories.items, request.categories.count)
		strings_add(&command, *name);
	if (request.apps.count) {
		AUTO_FREE char *apps = strings_join(&request.apps, ",");
		strings_add(&command, "-a");
		strings_add(&command, apps);
	}
	run_if_changed(&command, switches_off, &atrace->start_command, errors);
}

void atrace_join(struct atrace *atrace, const Pb__FtraceConfig *config, bool is_alone,
		 struct buffer *errors)
{
	if (!config->n_atrace_categories && !config->n_atrace_apps)
		return;
	if (access(ATRACE, F_OK) < 0)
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
	job_lock_take(&atrace->lock);
	*APPEND(atrace->configs, atrace->config_count) = config;
	update(atrace, errors);
	job_lock_release(&atrace->lock);
}

void atrace_leave(struct atrace *atrace, const Pb__FtraceConfig *config)
{
	if (!config->n_atrace_categories && !config->n_atrace_apps)
		return;
	job_lock_take(&atrace->lock);
	FOR_EACH(joined, atrace->configs, atrace->config_count) {
		if (*joined != config)
			continue;
		*joined = atrace->configs[--atrace->config_count];
		AUTO(buffer_deinit) struct buffer errors = { 0 };
		update(atrace, &errors);
		if (errors.size)
			log_warning("atrace: %s", text_trim(buffer_text(&errors)));
		break;
	}
	if (!atrace->config_count)
		free(TAKE_PTR(atrace->configs));
	job_lock_release(&atrace->lock);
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
	// Each line is "NAME - DESCRIPTION".
	for (char *cursor = buffer_text(&listing), *line; (line = text_next_line(&cursor));) {
		char *dash = strstr(line, " - ");
		if (!dash || out->size > PROGRAM_MAX_OUTPUT)
			continue;
		*dash = '\0';
		size_t category = wire_begin(out, FTRACE_DESCRIPTOR_ATRACE_CATEGORIES);
		wire_string(out, FTRACE_DESCRIPTOR_ATRACE_CATEGORY_NAME, text_trim(line));
		wire_string(out, FTRACE_DESCRIPTOR_ATRACE_CATEGORY_DESCRIPTION,
			    text_trim(dash + strlen(" - ")));
		wire_end(out, category);
	}
}

bool atrace_may_know(const char *category, bool checks_list)
{
	if (access(ATRACE, F_OK) < 0)
		return false;
	if (!checks_list)
		return true;
	AUTO(buffer_deinit) struct buffer descriptor = { 0 };
	atrace_describe(&descriptor);
	FOR_EACH_FIELD(entry, span_of(&descriptor)) {
		AUTO_FREE char *name =
			wire_get_string(entry->bytes, FTRACE_DESCRIPTOR_ATRACE_CATEGORY_NAME);
		if (text_equal(name, category))
			return true;
	}
	return false;
}
