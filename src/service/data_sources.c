#include "service/data_sources.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "service/instances.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	MAX_OFFERS = 1024, // of one producer
	MAX_NAME = 256,
	MAX_DESCRIPTOR = 127 << 10,
	MAX_BYTES_PER_USER = 16 << 20,
	OFFER_OVERHEAD = 128,
};

static int check_size(const struct producer_link *producer, struct span descriptor, size_t replaced,
		      struct failure *err)
{
	// It is passed on to consumers, who would lose a whole reply over it.
	if (!wire_is_whole(descriptor) || descriptor.size > MAX_DESCRIPTOR)
		return refuse(err, "its descriptor is malformed, or larger than %d KiB",
			      MAX_DESCRIPTOR >> 10);
	size_t total = descriptor.size;
	FOR_EACH_LINKED(other, producer->service->producers)
		total += other->peer->uid == producer->peer->uid ? other->offer_bytes : 0;
	if (total - replaced > MAX_BYTES_PER_USER)
		return refuse(err, "one user's descriptors may take %d MiB",
			      MAX_BYTES_PER_USER >> 20);
	return 0;
}

static struct offer *find_by_id(const struct producer_link *producer, struct span descriptor)
{
	uint64_t id = wire_get_uint(descriptor, DATA_SOURCE_DESCRIPTOR_ID);
	FOR_EACH_LINKED(offer, producer->offers)
		if (id && offer->id == id)
			return offer;
	return NULL;
}

static void describe(struct producer_link *producer, struct offer *offer, struct span descriptor)
{
	producer->offer_bytes += descriptor.size - offer->descriptor.size;
	buffer_deinit(&offer->descriptor);
	buffer_append(&offer->descriptor, descriptor.data, descriptor.size);
}

// Perfetto's prefix for what the kernel reports, and ours.
static bool gives_kernel_data(const char *name)
{
	return text_after(name, "linux.") || text_after(name, "traceferry.");
}

int offers_add(struct producer_link *producer, struct span descriptor, struct failure *err)
{
	AUTO_FREE char *name = wire_get_string(descriptor, DATA_SOURCE_DESCRIPTOR_NAME);
	if (!*name || strlen(name) > MAX_NAME)
		return refuse(err, "its name must have from 1 to %d bytes", MAX_NAME);
	if (gives_kernel_data(name) && !producer->is_trusted)
		return refuse(err,
			      "%s is taken only from root and the service's own user, unless the "
			      "service has --trust-user %u",
			      name, (unsigned)producer->peer->uid);
	if (producer->offer_count == MAX_OFFERS)
		return refuse(err, "a producer may have %d", MAX_OFFERS);
	if (find_by_id(producer, descriptor))
		return refuse(err, "its id is in use");
	if (check_size(producer, descriptor, 0, err) < 0)
		return -EINVAL;

	struct offer **end = &producer->offers;
	while (*end)
		end = &(*end)->next;
	struct offer *offer = *end = xmalloc(sizeof(*offer));
	*offer = (struct offer){ .name = TAKE_PTR(name),
				 .id = wire_get_uint(descriptor, DATA_SOURCE_DESCRIPTOR_ID) };
	describe(producer, offer, descriptor);
	producer->offer_bytes += OFFER_OVERHEAD;
	producer->offer_count++;
	producer->service->offers_seen++;
	FOR_EACH_LINKED(session, producer->service->sessions)
		instances_match(session, producer, offer);
	return 0;
}

int offers_update(struct producer_link *producer, struct span descriptor, struct failure *err)
{
	AUTO_FREE char *name = wire_get_string(descriptor, DATA_SOURCE_DESCRIPTOR_NAME);
	struct offer *offer = find_by_id(producer, descriptor);
	if (!offer || !text_equal(offer->name, name))
		return refuse(err, "none of that name and id is registered");
	if (check_size(producer, descriptor, offer->descriptor.size, err) < 0)
		return -EINVAL;
	describe(producer, offer, descriptor);
	return 0;
}

void offers_remove(struct producer_link *producer, const char *name)
{
	FOR_EACH_LINKED(offer, producer->offers) {
		if (name && !text_equal(offer->name, name))
			continue;
		instances_withdraw(producer->service, offer);
		UNLINK(producer->offers, offer);
		producer->offer_bytes -= offer->descriptor.size + OFFER_OVERHEAD;
		producer->offer_count--;
		buffer_deinit(&offer->descriptor);
		free(offer->name);
		free(offer);
	}
}
