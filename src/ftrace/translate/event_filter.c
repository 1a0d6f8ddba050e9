#include "ftrace/translate/event_filter.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

// Steps over `prefix` if the text starts with it.
static bool skip_prefix(struct page_record *text, const char *prefix)
{
	size_t size = strlen(prefix);
	if (size > text->size || memcmp(text->data, prefix, size) != 0)
		return false;
	*text = (struct page_record){ text->data + size, text->size - size };
	return true;
}

// A rule with an atrace_msg is about the NAME in "TYPE|PID|NAME".
static bool rule_matches(const Pb__FtraceConfig__PrintFilter__Rule *rule, struct page_record text)
{
	if (rule->atrace_msg) {
		if (!skip_prefix(&text, or_empty(rule->atrace_msg->type)) ||
		    !skip_prefix(&text, "|"))
			return false;
		while (text.size && isdigit(*text.data))
			text = (struct page_record){ text.data + 1, text.size - 1 };
		if (!skip_prefix(&text, "|"))
			return false;
	}
	return skip_prefix(&text,
			   or_empty(rule->atrace_msg ? rule->atrace_msg->prefix : rule->prefix));
}

static bool accepts_print(const struct event_filter *base, struct page_record record, uint64_t time)
{
	(void)time;
	const struct print_filter *filter = (const struct print_filter *)base;
	size_t offset = MIN(filter->text_offset, record.size);
	struct page_record text = { record.data + offset, record.size - offset };
	FOR_EACH(rule, filter->config->rules, filter->config->n_rules)
		if (rule_matches(*rule, text))
			return (*rule)->allow;
	return true;
}

int print_filter_init(struct print_filter *filter, const struct event_format *format,
		      const Pb__FtraceConfig__PrintFilter *config, struct failure *err)
{
	const struct field_format *text = format_field(format, "buf");
	if (!text || text->location != LOCATION_INLINE)
		return refuse(err, "it has no text to filter by");
	*filter = (struct print_filter){ { accepts_print }, config, text->offset };
	return 0;
}

static bool accepts_syscall(const struct event_filter *base, struct page_record record,
			    uint64_t time)
{
	(void)time;
	const struct syscall_filter *filter = (const struct syscall_filter *)base;
	return filter->id.offset < record.size &&
	       map_get(filter->numbers, number_load(&filter->id, record.data, filter->big_endian));
}

int syscall_filter_init(struct syscall_filter *filter, const struct event_format *format,
			const struct page_layout *layout, const struct map *numbers,
			struct failure *err)
{
	const struct field_format *field = format_field(format, "id");
	struct field_access id = { 0 };
	if (field)
		id = field_classify(format, field, layout);
	if (!field || !field_has_trait(&id, PLAIN))
		return refuse(err, "it has no id to filter by");
	*filter = (struct syscall_filter){
		{ accepts_syscall }, numbers, number_step_of(&id), layout->big_endian
	};
	return 0;
}
