#include "config/options.h"

#include <inttypes.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/text_format.h"

static int unpack(const struct buffer *binary, Pb__Options **out, struct failure *err)
{
	*out = pb__options__unpack(NULL, binary->size, binary->data);
	if (!*out)
		return fail(err, ENOMEM, "cannot read legacy_config");
	return 0;
}

static int validate(const Pb__Options *options, struct failure *err)
{
	if (options->version > OPTIONS_FORMAT_VERSION)
		return refuse(err,
			      "legacy_config is of version %" PRIu32
			      ", and this traceferry reads %d",
			      options->version, OPTIONS_FORMAT_VERSION);
	if (options->n_self_describe > OPTIONS_MAX_PATTERNS)
		return refuse(err, "legacy_config has more than %d self_describe patterns",
			      OPTIONS_MAX_PATTERNS);
	if (options->n_slice + options->n_counter + options->n_saved_probes + options->n_markers >
	    OPTIONS_MAX_PATTERNS)
		return refuse(err, "legacy_config has more than %d slices, counters and files",
			      OPTIONS_MAX_PATTERNS);
	return trigger_rules_check(options, err);
}

int options_parse(const char *text, Pb__Options **out, struct failure *err)
{
	text = or_empty(text);
	AUTO(buffer_deinit) struct buffer binary = { 0 };
	// Most sessions have none, and then the parser's tables need not be unpacked.
	int result = *text ? text_format_parse("Options", "legacy_config", text, strlen(text),
					       &binary, err)
			   : 0;
	if (result < 0)
		return result;

	AUTO_MESSAGE Pb__Options *options = NULL;
	result = unpack(&binary, &options, err);
	if (result < 0)
		return result;
	result = validate(options, err);
	if (result < 0)
		return result;
	*out = TAKE_PTR(options);
	return 0;
}

int options_parse_source(struct span data_source_config, Pb__Options **out, struct failure *err)
{
	AUTO_FREE char *text =
		wire_get_string(data_source_config, DATA_SOURCE_CONFIG_LEGACY_CONFIG);
	return options_parse(text, out, err);
}

void options_print(const Pb__Options *options, struct buffer *out)
{
	AUTO(buffer_deinit) struct buffer binary = { 0 };
	message_pack(options, &binary);
	text_format_write("Options", span_of(&binary), out);
}

Pb__Options *options_create(void)
{
	Pb__Options *options = xmalloc(sizeof(*options));
	pb__options__init(options);
	return options;
}

bool options_are_empty(const Pb__Options *options)
{
	return !options || protobuf_c_message_get_packed_size(&options->base) == 0;
}

int options_merge(Pb__Options **options, const Pb__Options *additions, struct failure *err)
{
	// In protobuf, two encoded messages in a row decode as their merge.
	AUTO(buffer_deinit) struct buffer both = { 0 };
	AUTO(buffer_deinit) struct buffer second = { 0 };
	message_pack(*options, &both);
	message_pack(additions, &second);
	buffer_append(&both, second.data, second.size);
	message_free(*options);
	return unpack(&both, options, err);
}
