// A file as each kind of config: a TraceConfig in text or binary form, our options, the config of
// standing sessions, and saved probes. No name or path in it is looked up.
#include "base/cleanup.h"
#include "config/options.h"
#include "probe/probe.h"
#include "recorder/persistent/plan_set.h"
#include "support/fuzz.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"

static bool is_refused(int result, struct failure *err)
{
	REQUIRE(result == 0 || *err->message);
	*err->message = '\0';
	return result < 0;
}

static bool try_options(struct span text)
{
	struct failure err = { "" };
	AUTO_FREE char *copy = span_to_text(text);
	AUTO_MESSAGE Pb__Options *options = NULL;
	if (is_refused(options_parse(copy, &options, &err), &err))
		return false;
	FOR_EACH(probe, options->resolved_probe, options->n_resolved_probe)
		is_refused(probe_check(*probe, &err), &err);
	return text.size;
}

static bool try_binary(struct span bytes)
{
	struct failure err = { "" };
	AUTO(trace_config_deinit) struct trace_config config;
	if (is_refused(trace_config_init(&config, bytes, &err), &err))
		return false;
	FOR_EACH(source, config.sources, config.source_count) {
		REQUIRE(source->buffer < config.message->n_buffers);
		source_entry_wants(source, "traceferry");
		source_entry_wants(source, source->name);
		try_options(wire_get_bytes(source->config, DATA_SOURCE_CONFIG_LEGACY_CONFIG));
	}
	return config.source_count;
}

static bool try_trace_config(const struct config_file *file)
{
	struct failure err = { "" };
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	// A service gets the binary form as it is.
	if (is_refused(config_file_to_trace_config(file, &bytes, &err), &err))
		return try_binary(span_of(&file->content));
	REQUIRE(wire_is_whole(span_of(&bytes)));
	return try_binary(span_of(&bytes));
}

static bool try_standing(const struct config_file *file)
{
	struct failure err = { "" };
	AUTO(plan_set_deinit) struct plan_set set = { 0 };
	struct config_file copy = { file->name,
				    { fuzz_copy(span_of(&file->content)), file->content.size,
				      file->content.size } };
	plan_set_add_file(&set, &copy);
	const struct plan_set_options options = { .max_buffer_bytes = 1 << 30 };
	return !is_refused(plan_set_build(&set, &options, &err), &err);
}

static bool load_probes(struct span text, struct buffer *packed, struct buffer *saved)
{
	struct failure err = { "" };
	AUTO_MESSAGE Pb__Probes *probes = probes_create();
	if (is_refused(probes_load(probes, fuzz_file(text), &err), &err))
		return false;
	AUTO(buffer_deinit) struct buffer command = { 0 };
	FOR_EACH(probe, probes->probe, probes->n_probe)
		probe_write_body(*probe, "binary", &command);
	REQUIRE(!strpbrk(buffer_text(&command), "\n#")); // it would end the kernel's command
	message_pack(probes, packed);
	probes_write_text(probes, saved);
	return true;
}

// Saving them again must change nothing.
static bool try_saved_probes(struct span text)
{
	AUTO(buffer_deinit) struct buffer first = { 0 };
	AUTO(buffer_deinit) struct buffer second = { 0 };
	AUTO(buffer_deinit) struct buffer saved = { 0 };
	if (!load_probes(text, &first, &saved))
		return false;
	REQUIRE(load_probes(span_of(&saved), &second, &saved));
	REQUIRE(span_equal(span_of(&first), span_of(&second)));
	return true;
}

bool fuzz_one(struct span input)
{
	AUTO(config_file_deinit)
	struct config_file file = { "config", { fuzz_copy(input), input.size, input.size } };
	bool is_accepted = try_trace_config(&file);
	is_accepted |= try_standing(&file);
	is_accepted |= try_options(input);
	is_accepted |= try_saved_probes(input);
	return is_accepted;
}
