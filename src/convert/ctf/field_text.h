// Writes any CTF field as text, for the messages of kernel events, which have no nested values.
#pragma once

#include "base/buffer.h"
#include "convert/ctf/babeltrace.h"

// Appends a text such as {ipv4={ttl=64,saddr={10,0,0,1}}}. Returns how many values are left out
// because they are nested too deeply.
uint64_t ctf_field_text(struct buffer *out, const bt_field *field);
