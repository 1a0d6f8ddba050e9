#include "recorder/persistent/plan_set.h"

#include <inttypes.h>
#include <libgen.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "config/options.h"
#include "wire/message.h"

#define DEFAULT_DIRECTORY "/var/lib/traceferry"

enum {
	FORMAT_VERSION = 1,
	MAX_FILES = 256,
	MAX_SESSIONS = 16,
	MIN_MEMORY_KB = 1024,
	MAX_CRASH_PERCENT = 90,
	MIN_NICE = -20,
	MAX_NICE = 19,
};

static struct plan_file *add_entry(struct plan_set *set, const char *path)
{
	set->has_main_file |= !set->file_count && !set->has_folder;
	struct plan_file *file = APPEND(set->files, set->file_count);
	*file = (struct plan_file){ .path = xstrdup(path) };
	return file;
}

void plan_set_add_file(struct plan_set *set, struct config_file *file)
{
	add_entry(set, file->name)->text = file->content;
	file->content = (struct buffer){ 0 };
}

static void read_file(struct plan_set *set, const char *path)
{
	AUTO(config_file_deinit) struct config_file file = { 0 };
	struct failure err;
	struct stat status;
	if (set->file_count >= MAX_FILES) {
		failure_set(&err, 0, "%s: there may be %d files at most", path, MAX_FILES);
	} else if (set->has_folder && stat(path, &status) == 0 && !S_ISREG(status.st_mode) &&
		   !S_ISCHR(status.st_mode)) {
		// Reading a pipe could block, and so hold up the other files.
		failure_set(&err, 0, "%s is no plain file", path);
	} else if (config_file_read(&file, path, &err) == 0) {
		plan_set_add_file(set, &file);
		return;
	}
	add_entry(set, path)->error = err;
}

void plan_set_add_path(struct plan_set *set, const char *path)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	bool has_slash = text_ends_with(path, "/");
	int result = file_list(AT_FDCWD, path, &names);
	if (result < 0 && !(result == -ENOENT && has_slash)) {
		read_file(set, path);
		return;
	}
	set->has_folder = true;
	FOR_EACH(name, names.items, names.count) {
		AUTO_FREE char *entry = xasprintf("%s%s%s", path, has_slash ? "" : "/", *name);
		if (text_ends_with(*name, ".cfg") || text_ends_with(*name, ".conf"))
			read_file(set, entry);
		else
			strings_add(&set->skipped, entry);
	}
}

static void forget_plans(struct plan_set *set)
{
	FOR_EACH(plan, set->plans, set->plan_count)
		standing_plan_release(plan);
	free(TAKE_PTR(set->plans));
	message_free(TAKE_PTR(set->settings));
	set->plan_count = 0;
	set->service_bytes = set->kernel_bytes = 0;
}

void plan_set_deinit(struct plan_set *set)
{
	FOR_EACH(file, set->files, set->file_count) {
		free(file->path);
		buffer_deinit(&file->text);
		message_free(file->config);
	}
	free(set->files);
	forget_plans(set);
	strings_deinit(&set->skipped);
	strings_deinit(&set->problems);
	*set = (struct plan_set){ 0 };
}

struct standing_plan **plan_set_find(const struct plan_set *set, const char *name)
{
	FOR_EACH(plan, set->plans, set->plan_count)
		if (text_equal((*plan)->message->name, name))
			return plan;
	return NULL;
}

// 0 takes back the limit of an earlier file.
static int check_size(const char *name, uint64_t size_kb, unsigned least_kb, struct failure *err)
{
	if (size_kb && (size_kb < least_kb || size_kb > PLAN_MAX_KB))
		return refuse(err, "%s must be 0, or from %u to %" PRIu64, name, least_kb,
			      PLAN_MAX_KB);
	return 0;
}

static int check_settings(const Pb__ServiceConfig *config, struct failure *err)
{
	if (config->version > FORMAT_VERSION)
		return refuse(err, "it is of version %" PRIu32 ", and this traceferry reads %d",
			      config->version, FORMAT_VERSION);
	if (config->crash_percent > MAX_CRASH_PERCENT)
		return refuse(err, "crash_percent may be %d at most", MAX_CRASH_PERCENT);
	if (config->nice < MIN_NICE || config->nice > MAX_NICE)
		return refuse(err, "nice must be from %d to %d", MIN_NICE, MAX_NICE);
	if (check_size("quota_kb", config->quota_kb, PLAN_MIN_QUOTA_KB, err) < 0 ||
	    check_size("write_kb_per_day", config->write_kb_per_day, PLAN_MIN_QUOTA_KB, err) < 0 ||
	    check_size("memory_kb", config->memory_kb, MIN_MEMORY_KB, err) < 0)
		return -EINVAL;
	return standing_plan_check_labels(config->label, config->n_label, err);
}

static int parse_file(struct plan_file *file, struct failure *err)
{
	const struct config_file source = { file->path, file->text };
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	if (config_file_to_standing(&source, &bytes, err) < 0)
		return -EINVAL;
	file->config = pb__service_config__unpack(NULL, bytes.size, bytes.data);
	if (!file->config)
		return fail(err, ENOMEM, "cannot read %s", file->path);
	if (check_settings(file->config, err) == 0)
		return 0;
	failure_add_context(err, "%s", file->path);
	return -EINVAL;
}

// The directory for the traces of the file's sessions. The caller frees the result.
static char *locate_directory(const struct plan_set *set, const struct plan_file *file)
{
	if (!file->config->directory && set->has_main_file)
		file = set->files;
	const char *directory = file->config->directory;
	if (!directory)
		return xstrdup(DEFAULT_DIRECTORY);
	int size = (int)strlen(directory);
	while (size > 1 && directory[size - 1] == '/')
		size--;
	if (directory[0] == '/')
		return xstrndup(directory, (size_t)size);
	AUTO_FREE char *copy = xstrdup(file->path);
	AUTO_FREE char *folder = realpath(dirname(copy), NULL);
	return xasprintf("%s/%.*s", folder ? folder : ".", size, directory);
}

// Protobuf merges messages that are concatenated: lists are joined, and a later value wins.
static void merge_settings(struct plan_set *set, const struct plan_set_options *options)
{
	AUTO(buffer_deinit) struct buffer all = { 0 };
	AUTO(buffer_deinit) struct buffer one = { 0 };
	FOR_EACH(file, set->files, set->file_count) {
		if (!file->config)
			continue;
		Pb__ServiceConfig settings = *file->config;
		settings.n_session = 0;
		message_pack(&settings, &one);
		buffer_append(&all, one.data, one.size);
	}
	set->settings = pb__service_config__unpack(NULL, all.size, all.data);
	set->memory_limit_bytes = set->settings->memory_kb * 1024;
	if (options->is_limit_given &&
	    (!set->memory_limit_bytes || options->max_buffer_bytes < set->memory_limit_bytes))
		set->memory_limit_bytes = options->max_buffer_bytes;
}

static bool defines_probes(const struct trace_config *config)
{
	FOR_EACH(source, config->sources, config->source_count) {
		AUTO_MESSAGE Pb__Options *options = NULL;
		if (options_parse_source(source->config, &options, &(struct failure){ 0 }) == 0 &&
		    (options->n_probe || options->n_saved_probes || options->n_resolved_probe))
			return true;
	}
	return false;
}

static int check_memory(const struct plan_set *set, const struct plan_set_options *options,
			const struct standing_plan *plan, struct failure *err)
{
	uint64_t needed = set->service_bytes + plan->service_bytes, limit = set->memory_limit_bytes;
	uint64_t in_kernel = set->kernel_bytes + plan->kernel_bytes;
	if (limit && needed + in_kernel > limit)
		return refuse(err,
			      "its buffers and snapshots need %" PRIu64
			      " KiB with those before it, and the kernel's buffers %" PRIu64
			      ", and the limit is %" PRIu64
			      "; lower buffer_kb or kernel_buffer_kb, or raise memory_kb or "
			      "--max-buffer-kb",
			      needed / 1024, in_kernel / 1024, limit / 1024);
	if (needed > options->max_buffer_bytes)
		return refuse(err,
			      "its buffers and snapshots need %" PRIu64
			      " KiB with those before it, and the limit is %" PRIu64
			      "; lower buffer_kb, or raise --max-buffer-kb",
			      needed / 1024, options->max_buffer_bytes / 1024);
	return 0;
}

// Under a limit, the default sizes are halved until the session fits beside the earlier ones. So a
// later file never changes what an earlier one records. Gives -ENOMEM if it does not fit.
static int add_plan(struct plan_set *set, const struct plan_set_options *options,
		    const struct plan_file *file, const Pb__StandingSession *session,
		    struct failure *err)
{
	struct standing_plan **twin = plan_set_find(set, or_empty(session->name));
	if (twin)
		return refuse(err, "another session has that name, in %s", (*twin)->file);
	AUTO_FREE char *directory = locate_directory(set, file);
	struct plan_context context = { file->path, directory, set->settings, options->fs,
					set->memory_limit_bytes / 1024 };
	AUTO(standing_plan_release) struct standing_plan *plan = NULL;
	for (;; context.memory_kb /= 2) {
		standing_plan_release(&plan);
		if (standing_plan_create(&plan, session, &context, err) < 0)
			return -EINVAL;
		if (check_memory(set, options, plan, err) == 0)
			break;
		if (context.memory_kb / 2 < MIN_MEMORY_KB)
			return -ENOMEM;
	}
	if (options->refuses_probes && defines_probes(&plan->config))
		return refuse(err, "it has probes, which take --allow-probes");
	FOR_EACH(other, set->plans, set->plan_count)
		if (plan->persistent_instance &&
		    text_equal(or_empty((*other)->persistent_instance), plan->persistent_instance))
			return refuse(err, "the session %s has the persistent instance %s already",
				      (*other)->message->name, plan->persistent_instance);
	set->service_bytes += plan->service_bytes;
	set->kernel_bytes += plan->kernel_bytes;
	*APPEND(set->plans, set->plan_count) = TAKE_PTR(plan);
	return 0;
}

// What the quotas of the plan's directory add up to, if none is above `most`.
static uint64_t sum_of_quotas(const struct plan_set *set, const struct standing_plan *plan,
			      uint64_t most)
{
	uint64_t sum = 0;
	FOR_EACH(other, set->plans, set->plan_count)
		if (text_equal((*other)->directory, plan->directory))
			sum += MIN((*other)->message->quota_kb, most);
	return sum;
}

// Lowers the largest quotas of each directory until all fit into that of the directory, so that no
// session's files push out another's.
static void divide_quota(struct plan_set *set)
{
	if (!set->settings->quota_kb)
		return;
	FOR_EACH(plan, set->plans, set->plan_count) {
		// A binary search for the highest cap on each quota with which the sum fits.
		uint64_t most = 0;
		for (uint64_t step = PLAN_MAX_KB; step; step /= 2)
			if (sum_of_quotas(set, *plan, most + step) <= set->settings->quota_kb)
				most += step;
		(*plan)->quota_bytes = MIN((*plan)->message->quota_kb, most) * 1024;
	}
}

static bool is_main_file(const struct plan_set *set, const struct plan_file *file)
{
	return set->has_main_file && file == set->files;
}

// The file to leave out when a session of `file` does not fit into memory_kb or quota_kb. That is
// `file` itself, unless it is the main file: then it is the last file that has set the limit.
static struct plan_file *blame_limit(const struct plan_set *set, struct plan_file *file,
				     bool is_of_memory)
{
	if (!is_main_file(set, file))
		return file;
	struct plan_file *setter = file;
	FOR_EACH(other, set->files, set->file_count)
		if (other->config &&
		    (is_of_memory ? other->config->has_memory_kb : other->config->has_quota_kb))
			setter = other;
	return setter;
}

// Adds the plans of the file's sessions. Returns NULL, or the file that is at fault.
static struct plan_file *add_plans(struct plan_set *set, const struct plan_set_options *options,
				   struct plan_file *file, struct failure *err)
{
	if (set->plan_count + file->config->n_session > MAX_SESSIONS) {
		failure_set(err, 0, "%s: a config needs from 1 to %d blocks of session { }",
			    file->path, MAX_SESSIONS);
		return file;
	}
	FOR_EACH(session, file->config->session, file->config->n_session) {
		int result = add_plan(set, options, file, *session, err);
		struct plan_file *at_fault =
			result == -ENOMEM ? blame_limit(set, file, true) : file;
		uint64_t quota_kb = set->settings->quota_kb;
		if (result == 0 && quota_kb &&
		    sum_of_quotas(set, set->plans[set->plan_count - 1], PLAN_MIN_QUOTA_KB) >
			    quota_kb) {
			result = refuse(err,
					"the directory's quota_kb must have %d for each session",
					PLAN_MIN_QUOTA_KB);
			at_fault = blame_limit(set, file, false);
		}
		if (result < 0) {
			failure_add_context(err, "%s: session \"%.100s\"", at_fault->path,
					    or_empty((*session)->name));
			return at_fault;
		}
	}
	return NULL;
}

// Builds the settings and all plans anew. Returns NULL, or the first file that is at fault.
static struct plan_file *try_to_build(struct plan_set *set, const struct plan_set_options *options,
				      struct failure *err)
{
	forget_plans(set);
	FOR_EACH(file, set->files, set->file_count) {
		if (file->is_left_out || file->config)
			continue;
		*err = file->error;
		if ((*file->error.message && !file->has_old_text) || parse_file(file, err) < 0)
			return file;
	}
	merge_settings(set, options);
	FOR_EACH(file, set->files, set->file_count) {
		struct plan_file *at_fault =
			file->config ? add_plans(set, options, file, err) : NULL;
		if (at_fault)
			return at_fault;
	}
	return NULL;
}

// Gives a faulty file its text that is in force. If it has none, or that fails too, it is left out.
static void set_aside(struct plan_file *file, const struct plan_set *old, const struct failure *why)
{
	message_free(TAKE_PTR(file->config));
	file->is_left_out = true;
	if (file->has_old_text)
		return;
	file->error = *why;
	if (!old)
		return;
	FOR_EACH(former, old->files, old->file_count) {
		if (text_equal(former->path, file->path)) {
			file->text.size = 0;
			buffer_append(&file->text, former->text.data, former->text.size);
			buffer_text(&file->text); // ends it with a NUL
			file->has_old_text = true;
			file->is_left_out = false;
		}
	}
}

int plan_set_build(struct plan_set *set, const struct plan_set_options *options,
		   struct failure *err)
{
	// One file's settings bear on all plans, so each faulty file means starting over.
	for (struct plan_file *file; (file = try_to_build(set, options, err));) {
		if (is_main_file(set, file)) {
			file->error = *err;
			return -EINVAL;
		}
		set_aside(file, options->old, err);
	}
	bool has_valid_file = !set->file_count;
	FOR_EACH(file, set->files, set->file_count)
		has_valid_file |= !file->is_left_out;
	if (!has_valid_file) {
		*err = set->files->error;
		return -EINVAL;
	}
	// Where there is a folder, sessions may be added to it later.
	if (!set->plan_count && !set->has_folder)
		return refuse(err, "%s: a config needs from 1 to %d blocks of session { }",
			      set->files->path, MAX_SESSIONS);
	divide_quota(set);
	set->service_limit_bytes = options->max_buffer_bytes;
	if (set->memory_limit_bytes)
		set->service_limit_bytes =
			MIN(options->max_buffer_bytes, set->memory_limit_bytes - set->kernel_bytes);
	set->loaded_unix_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
	return 0;
}
