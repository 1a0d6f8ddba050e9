#include "service/data_sources.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "service/instances.h"
#include "service/session.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	MAX_DATA_SOURCES = 1024, // of one producer
	MAX_NAME = 256,
	MAX_DESCRIPTOR = 127 << 10,
	MAX_BYTES_PER_USER = 16 << 20,
	DESCRIPTOR_OVERHEAD = 128, // charged for each data source, beside its descriptor
};

// `replaced` is the size of the descriptor that this one replaces, or 0.
static int check_size(const struct producer_link *producer, struct span descriptor, size_t replaced,
		      struct failure *err)
{
	// QueryServiceState passes the descriptor on, and a bad one would cost consumers the reply.
	if (!wire_is_whole(descriptor) || descriptor.size > MAX_DESCRIPTOR)
		return refuse(err, "its descriptor is malformed, or larger than %d KiB",
			      MAX_DESCRIPTOR >> 10);
	size_t total = descriptor.size;
	FOR_EACH_LINKED(other, producer->service->producers)
		if (other->peer->uid == producer->peer->uid)
			total += other->descriptor_bytes;
	if (total - replaced > MAX_BYTES_PER_USER)
		return refuse(err, "one user's descriptors may take %d MiB",
			      MAX_BYTES_PER_USER >> 20);
	return 0;
}

static struct registered_data_source *find_by_id(const struct producer_link *producer,
						 struct span descriptor)
{
	uint64_t id = wire_get_uint(descriptor, DATA_SOURCE_DESCRIPTOR_ID);
	FOR_EACH_LINKED(data_source, producer->data_sources)
		if (id && data_source->id == id)
			return data_source;
	return NULL;
}

static void set_descriptor(struct producer_link *producer,
			   struct registered_data_source *data_source, struct span descriptor)
{
	producer->descriptor_bytes += descriptor.size - data_source->descriptor.size;
	buffer_deinit(&data_source->descriptor);
	buffer_append(&data_source->descriptor, descriptor.data, descriptor.size);
}

// Perfetto's data sources for the kernel start with "linux.", and our own with "traceferry.". Those
// for Android's log and state speak for the whole system too.
static bool gives_kernel_data(const char *name)
{
	return text_after(name, "linux.") || text_after(name, "traceferry.") ||
	       text_equal(name, "android.log") || text_equal(name, "android.packages_list") ||
	       text_equal(name, "android.system_property");
}

int data_sources_register(struct producer_link *producer, struct span descriptor,
			  struct failure *err)
{
	AUTO_FREE char *name = wire_get_string(descriptor, DATA_SOURCE_DESCRIPTOR_NAME);
	if (!*name || strlen(name) > MAX_NAME)
		return refuse(err, "its name must have from 1 to %d bytes", MAX_NAME);
	if (gives_kernel_data(name) && !producer->is_trusted)
		return refuse(err,
			      "%s is taken only from root and the service's own user, unless the "
			      "service has --trust-user %u",
			      name, (unsigned)producer->peer->uid);
	if (producer->data_source_count == MAX_DATA_SOURCES)
		return refuse(err, "a producer may have %d", MAX_DATA_SOURCES);
	if (find_by_id(producer, descriptor))
		return refuse(err, "its id is in use");
	if (check_size(producer, descriptor, 0, err) < 0)
		return -EINVAL;

	struct registered_data_source **end = &producer->data_sources;
	while (*end)
		end = &(*end)->next;
	struct registered_data_source *data_source = xmalloc(sizeof(*data_source));
	*end = data_source;
	*data_source = (struct registered_data_source){
		.name = TAKE_PTR(name), .id = wire_get_uint(descriptor, DATA_SOURCE_DESCRIPTOR_ID)
	};
	set_descriptor(producer, data_source, descriptor);
	producer->descriptor_bytes += DESCRIPTOR_OVERHEAD;
	producer->data_source_count++;
	producer->service->data_sources_seen++;
	FOR_EACH_LINKED(session, producer->service->sessions)
		instances_match(session, producer, data_source);
	return 0;
}

int data_sources_update(struct producer_link *producer, struct span descriptor, struct failure *err)
{
	AUTO_FREE char *name = wire_get_string(descriptor, DATA_SOURCE_DESCRIPTOR_NAME);
	struct registered_data_source *data_source = find_by_id(producer, descriptor);
	if (!data_source || !text_equal(data_source->name, name))
		return refuse(err, "none of that name and id is registered");
	if (check_size(producer, descriptor, data_source->descriptor.size, err) < 0)
		return -EINVAL;
	set_descriptor(producer, data_source, descriptor);
	return 0;
}

void data_sources_unregister(struct producer_link *producer, const char *name)
{
	FOR_EACH_LINKED(data_source, producer->data_sources) {
		if (name && !text_equal(data_source->name, name))
			continue;
		FOR_EACH_LINKED(session, producer->service->sessions) {
			instances_remove(session, data_source);
			session_check_instances(session);
		}
		UNLINK(producer->data_sources, data_source);
		producer->descriptor_bytes -= data_source->descriptor.size + DESCRIPTOR_OVERHEAD;
		producer->data_source_count--;
		buffer_deinit(&data_source->descriptor);
		free(data_source->name);
		free(data_source);
	}
}
