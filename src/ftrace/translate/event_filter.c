#include "ftrace/translate/event_filter.h"

#include <ctype.h>
#include <string.h>

// Steps over `prefix` if the text starts with it.
static bool take(struct page_record *text, const char *prefix)
{
	size_t size = strlen(prefix);
	if (size > text->size || memcmp(text->data, prefix, size) != 0)
		return false;
	*text = (struct page_record){ text->data + size, text->size - size };
	return true;
}

static bool rule_matches(const struct print_rule *rule, struct page_record text)
{
	if (rule->atrace_type) {
		if (!take(&text, rule->atrace_type) || !take(&text, "|"))
			return false;
		while (text.size && isdigit(*text.data))
			text = (struct page_record){ text.data + 1, text.size - 1 };
		if (!take(&text, "|"))
			return false;
	}
	return take(&text, rule->prefix);
}

static bool admits_print(const struct event_filter *base, struct page_record record)
{
	const struct print_filter *event_filter = (const struct print_filter *)base;
	size_t offset = MIN(event_filter->text_offset, record.size);
	struct page_record text = { record.data + offset, record.size - offset };
	FOR_EACH(rule, event_filter->rules, event_filter->rule_count)
		if (rule_matches(rule, text))
			return rule->allow;
	return true;
}

int print_filter_init(struct print_filter *event_filter, const struct event_format *format,
		      const struct print_rule *rules, size_t rule_count, struct failure *err)
{
	const struct field_format *text = format_field(format, "buf");
	if (!text || text->location != LOCATION_INLINE)
		return refuse(err, "it has no text to filter by");
	*event_filter = (struct print_filter){ { admits_print }, rules, rule_count, text->offset };
	return 0;
}

static bool admits_syscall(const struct event_filter *base, struct page_record record)
{
	const struct syscall_filter *event_filter = (const struct syscall_filter *)base;
	return event_filter->id.offset < record.size &&
	       map_get(event_filter->numbers,
		       number_load(&event_filter->id, record.data, event_filter->big_endian));
}

int syscall_filter_init(struct syscall_filter *event_filter, const struct event_format *format,
			const struct page_layout *layout, const struct map *numbers,
			struct failure *err)
{
	const struct field_format *field = format_field(format, "id");
	struct field_access id =
		field ? field_classify(format, field, layout) : (struct field_access){ 0 };
	if (!field || !field_has_trait(&id, PLAIN))
		return refuse(err, "it has no id to filter by");
	*event_filter = (struct syscall_filter){
		{ admits_syscall }, numbers, number_step_of(&id), layout->big_endian
	};
	return 0;
}
