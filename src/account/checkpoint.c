#include "account/checkpoint.h"

#include "base/macros.h"
#include "wire/reader.h"
#include "wire/writer.h"

static uint64_t without(uint64_t all, uint64_t part)
{
	return all > part ? all - part : 0;
}

// A sum stops at the largest number, so that a damaged trace cannot make it wrap around to 0.
static void add(uint64_t *sum, uint64_t more)
{
	*sum += MIN(more, UINT64_MAX - *sum);
}

void items_add(struct items *sum, struct items more)
{
	add(&sum->events, more.events);
	add(&sum->packets, more.packets);
}

struct items items_without(struct items all, struct items part)
{
	return (struct items){ without(all.events, part.events),
			       without(all.packets, part.packets) };
}

static void count_add(struct loss_count *sum, struct loss_count more)
{
	items_add(&sum->items, more.items);
	add(&sum->gaps, more.gaps);
}

static uint32_t bit_of(int cause)
{
	return UINT32_C(1) << cause;
}

void losses_add(struct losses *sum, const struct losses *more)
{
	for (int cause = 0; cause < LOSS_CAUSES; cause++)
		count_add(&sum->by[cause], more->by[cause]);
	sum->ongoing |= more->ongoing;
}

void losses_add_since(struct losses *sum, const struct losses *from, const struct losses *to)
{
	for (int cause = 0; cause < LOSS_CAUSES; cause++) {
		const struct loss_count *before = &from->by[cause], *after = &to->by[cause];
		struct loss_count more = { items_without(after->items, before->items),
					   without(after->gaps, before->gaps) };
		add(&more.gaps, (from->ongoing & bit_of(cause)) != 0);
		count_add(&sum->by[cause], more);
	}
}

bool losses_set_ongoing(struct losses *losses, int cause, bool is_ongoing)
{
	if (is_ongoing == ((losses->ongoing & bit_of(cause)) != 0))
		return false;
	losses->ongoing ^= bit_of(cause);
	losses->by[cause].gaps += is_ongoing;
	return true;
}

struct loss_count losses_total(const struct losses *losses)
{
	struct loss_count total = { 0 };
	FOR_EACH(count, losses->by, LOSS_CAUSES)
		count_add(&total, *count);
	return total;
}

static void put_unless_0(struct buffer *out, uint32_t number, uint64_t value)
{
	if (value)
		wire_uint(out, number, value);
}

void losses_encode(const struct losses *losses, uint32_t number, struct buffer *out)
{
	for (int cause = 0; cause < LOSS_CAUSES; cause++) {
		const struct loss_count *count = &losses->by[cause];
		bool is_ongoing = losses->ongoing & bit_of(cause);
		if (!count->items.events && !count->items.packets && !count->gaps && !is_ongoing)
			continue;
		size_t begun = wire_begin(out, number);
		wire_int(out, LOSS_CAUSE, cause);
		put_unless_0(out, LOSS_EVENTS, count->items.events);
		put_unless_0(out, LOSS_PACKETS, count->items.packets);
		put_unless_0(out, LOSS_GAPS, count->gaps);
		put_unless_0(out, LOSS_IS_ONGOING, is_ongoing);
		wire_end(out, begun);
	}
}

struct losses losses_decode(struct span message, uint32_t number)
{
	struct losses losses = { 0 };
	FOR_EACH_NUMBERED(field, message, number) {
		uint64_t given = wire_get_uint(field->bytes, LOSS_CAUSE);
		int cause = given < LOSS_CAUSES ? (int)given : LOSS_UNKNOWN;
		const struct items items = { wire_get_uint(field->bytes, LOSS_EVENTS),
					     wire_get_uint(field->bytes, LOSS_PACKETS) };
		count_add(&losses.by[cause],
			  (struct loss_count){ items, wire_get_uint(field->bytes, LOSS_GAPS) });
		if (wire_get_uint(field->bytes, LOSS_IS_ONGOING))
			losses.ongoing |= bit_of(cause);
	}
	return losses;
}

void checkpoint_encode(const struct checkpoint *checkpoint, struct buffer *out)
{
	if (checkpoint->kind != CHECKPOINT_RUNNING) {
		wire_uint(out, CHECKPOINT_VERSION, CHECKPOINT_FORMAT_VERSION);
		wire_int(out, CHECKPOINT_KIND, checkpoint->kind);
	}
	wire_fixed(out, CHECKPOINT_STREAM, checkpoint->stream, sizeof(checkpoint->stream));
	put_unless_0(out, CHECKPOINT_EVENTS, checkpoint->passed_on.events);
	put_unless_0(out, CHECKPOINT_PACKETS, checkpoint->passed_on.packets);
	losses_encode(&checkpoint->losses, CHECKPOINT_LOSS, out);
	put_unless_0(out, CHECKPOINT_IS_CHECKED, checkpoint->is_checked);
	put_unless_0(out, CHECKPOINT_TIME, checkpoint->time);
}

bool checkpoint_decode(struct span message, struct checkpoint *out)
{
	uint64_t kind = wire_get_uint(message, CHECKPOINT_KIND);
	if (kind > CHECKPOINT_CUT ||
	    wire_get_uint(message, CHECKPOINT_VERSION) > CHECKPOINT_FORMAT_VERSION)
		return false;
	*out = (struct checkpoint){
		.kind = (int)kind,
		.stream = wire_get_uint(message, CHECKPOINT_STREAM),
		.passed_on = { wire_get_uint(message, CHECKPOINT_EVENTS),
			       wire_get_uint(message, CHECKPOINT_PACKETS) },
		.losses = losses_decode(message, CHECKPOINT_LOSS),
		.is_checked = wire_get_uint(message, CHECKPOINT_IS_CHECKED),
		.time = wire_get_uint(message, CHECKPOINT_TIME),
	};
	return true;
}
