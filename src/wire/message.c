#include "wire/message.h"

#include "base/cleanup.h"

void message_free(void *message)
{
	if (message)
		protobuf_c_message_free_unpacked(message, NULL);
}

void message_cleanup(void *place)
{
	message_free(take_pointer(place));
}

ProtobufCBinaryData message_pack(const void *message, struct buffer *storage)
{
	storage->size = 0;
	uint8_t *start = buffer_reserve(storage, protobuf_c_message_get_packed_size(message));
	storage->size = protobuf_c_message_pack(message, start);
	return (ProtobufCBinaryData){ storage->size, start };
}

void *message_clone(const void *message)
{
	AUTO(buffer_deinit) struct buffer storage = { 0 };
	ProtobufCBinaryData bytes = message_pack(message, &storage);
	return protobuf_c_message_unpack(((const ProtobufCMessage *)message)->descriptor, NULL,
					 bytes.len, bytes.data);
}
