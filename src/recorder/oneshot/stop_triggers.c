#include "recorder/oneshot/stop_triggers.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "wire/schema.h"
#include "wire/text_format.h"

#define RECORDER_TYPE "StandingSession.FlightRecorder"

static bool is_setting(const char *word)
{
	const struct schema_type *type = schema_find(RECORDER_TYPE);
	FOR_EACH(member, type->members, type->member_count)
		if (text_equal(member->name, word))
			return true;
	return false;
}

// Appends the trigger in the text format.
static void spell_out(const char *text, struct buffer *out)
{
	AUTO_FREE char *word = xstrndup(text, strspn(text, TEXT_IDENTIFIER));
	if (text_equal(text, "crash")) {
		buffer_printf(out, "crash: true");
	} else if (text_equal(text, "pressure")) {
		buffer_printf(out, "pressure {}");
	} else if (is_setting(word) && text[strlen(word)] != '/') {
		buffer_printf(out, "%s", text);
	} else {
		buffer_printf(out, "kernel_event: ");
		text_format_quote(out, text);
	}
}

int stop_triggers_parse(const struct strings *texts, Pb__StandingSession__FlightRecorder **out,
			struct failure *err)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	FOR_EACH(text, texts->items, texts->count) {
		AUTO(buffer_deinit) struct buffer setting = { 0 };
		spell_out(*text, &setting);
		if (text_format_parse(RECORDER_TYPE, "--stop-on", buffer_text(&setting),
				      setting.size, &bytes, err) < 0)
			return -EINVAL;
	}
	*out = (void *)protobuf_c_message_unpack(&pb__standing_session__flight_recorder__descriptor,
						 NULL, bytes.size, bytes.data);
	if (!*out || (*out)->has_seconds || (*out)->has_delay_ms ||
	    (*out)->has_min_interval_seconds)
		return refuse(err,
			      "--stop-on takes triggers; the time before one is set with --keep");
	return 0;
}
