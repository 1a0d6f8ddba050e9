#include "producer/device/packages.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "config/name_pattern.h"
#include "wire/writer.h"

#define LIST "/data/system/packages.list"
#define INFO(name) PACKAGES_LIST_PACKAGE_INFO_##name

// A line's columns. Old versions of Android have only the first few.
enum {
	NAME,
	UID,
	DEBUGGABLE,
	PROFILEABLE_FROM_SHELL = 6,
	VERSION_CODE,
	PROFILEABLE,
	COLUMNS,
};

static bool is_wanted(const Pb__PackagesListConfig *config, const char *name)
{
	if (!config)
		return true;
	FOR_EACH(wanted, config->package_name_filter, config->n_package_name_filter)
		if (text_equal(*wanted, name))
			return true;
	FOR_EACH(pattern, config->package_name_regex_filter, config->n_package_name_regex_filter)
		if (name_pattern_matches(*pattern, name))
			return true;
	return !config->n_package_name_filter && !config->n_package_name_regex_filter;
}

static bool encode_line(char *line, const Pb__PackagesListConfig *config, struct buffer *out)
{
	char *words[COLUMNS];
	int64_t numbers[COLUMNS] = { 0 };
	size_t count = text_split(line, words, COLUMNS);
	for (size_t i = UID; i < count; i++)
		if ((i <= DEBUGGABLE || i >= PROFILEABLE_FROM_SHELL) &&
		    !text_to_i64(words[i], &numbers[i]))
			return false;
	if (!count || !is_wanted(config, words[NAME]))
		return true;
	size_t begun = wire_begin(out, PACKAGES_LIST_PACKAGES);
	wire_string(out, INFO(NAME), words[NAME]);
	wire_int(out, INFO(UID), numbers[UID]);
	wire_uint(out, INFO(DEBUGGABLE), numbers[DEBUGGABLE] != 0);
	wire_uint(out, INFO(PROFILEABLE_FROM_SHELL), numbers[PROFILEABLE_FROM_SHELL] != 0);
	wire_int(out, INFO(VERSION_CODE), numbers[VERSION_CODE]);
	wire_end(out, begun);
	return true;
}

bool packages_encode(char *text, const Pb__PackagesListConfig *config, struct buffer *out)
{
	bool is_whole = true;
	for (char *line; (line = text_next_line(&text));)
		is_whole &= encode_line(line, config, out);
	if (!is_whole)
		wire_uint(out, PACKAGES_LIST_PARSE_ERROR, true);
	return is_whole;
}

static void tell_absent(struct source *source)
{
	outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_ABSENT, source->type->name,
		     "cannot read " LIST ": %s", strerror(errno));
}

// A pattern that is invalid, or past the limit on work, is emptied, and so matches no package.
static void setup(struct source *source)
{
	const Pb__PackagesListConfig *config = source->config->packages_list_config;
	if (access(LIST, R_OK) < 0)
		tell_absent(source);
	size_t work = 0;
	for (size_t i = 0; config && i < config->n_package_name_regex_filter; i++) {
		struct failure err;
		if (name_pattern_check(config->package_name_regex_filter[i], &work, &err) == 0)
			continue;
		outcomes_add(&source->outcomes, OUTCOME_FILTER, OUTCOME_FAILED,
			     "package_name_regex_filter", "%s", err.message);
		*config->package_name_regex_filter[i] = '\0';
	}
}

static void start(struct source *source)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, LIST);
	if (!text)
		tell_absent(source);
	size_t begun = wire_begin(&source->packet, TRACE_PACKET_PACKAGES_LIST);
	if (!text)
		wire_uint(&source->packet, PACKAGES_LIST_READ_ERROR, true);
	else if (!packages_encode(text, source->config->packages_list_config, &source->packet))
		source->losses.by[LOSS_MALFORMED].gaps++;
	wire_end(&source->packet, begun);
	sink_send(source->sink, &source->packet);
}

const struct source_type packages_source = {
	.name = "android.packages_list",
	.setup = setup,
	.start = start,
};
