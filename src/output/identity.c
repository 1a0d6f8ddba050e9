#include "output/identity.h"

#include <stdio.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/system.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "version.h"
#include "wire/writer.h"

enum {
	FORMAT_VERSION = 1,
	ID_SIZE = 16,
};

static void add_text(struct buffer *out, uint32_t number, const char *text)
{
	if (text && *text)
		wire_string(out, number, text);
}

// As sd_id128_get_machine_app_specific(3), so that `systemd-id128` gives the same. The machine id
// itself must not leave the device: other programs derive their secrets from it.
static void add_device_id(struct buffer *out)
{
	static const uint8_t application[ID_SIZE] = { 0x5d, 0x0c, 0x8f, 0x6e, 0x27, 0xb1,
						      0x4a, 0x93, 0x9e, 0x41, 0xc7, 0xd2,
						      0xa8, 0x63, 0x0f, 0x5b };
	AUTO_FREE char *text = file_text(AT_FDCWD, "/etc/machine-id");
	if (!text || strspn(text, TEXT_HEX_DIGITS) != (size_t)2 * ID_SIZE)
		return;
	uint8_t machine[ID_SIZE], id[SHA256_SIZE];
	for (size_t i = 0; i < ID_SIZE; i++)
		machine[i] =
			(uint8_t)strtoul((char[]){ text[2 * i], text[2 * i + 1], 0 }, NULL, 16);
	sha256_hmac((struct span){ machine, ID_SIZE }, (struct span){ application, ID_SIZE }, id);
	id[6] = (uint8_t)((id[6] & 0x0f) | 0x40); // the marks of a version 4 UUID
	id[8] = (uint8_t)((id[8] & 0x3f) | 0x80);
	AUTO_FREE char *hex = text_of_hex(id, ID_SIZE);
	add_text(out, IDENTITY_DEVICE_ID, hex);
}

// Adds the value of the first of the keys that os-release(5) sets. Each is "\nKEY=".
static void add_release_value(struct buffer *out, uint32_t number, const char *lines,
			      const char *const *keys)
{
	for (; *keys; keys++) {
		const char *at = strstr(lines, *keys);
		if (!at)
			continue;
		at += strlen(*keys);
		// A value without quotes ends at the \r of a DOS line.
		int quote = *at == '"' || *at == '\'' ? *at++ : '\r';
		AUTO(buffer_deinit) struct buffer value = { 0 };
		for (; *at && *at != '\n' && *at != quote; at++) {
			if (*at == '\\' && quote != '\'' && at[1])
				at++;
			buffer_append(&value, at, 1);
		}
		if (value.size) {
			wire_span(out, number, span_of(&value));
			return;
		}
	}
}

static void add_operating_system(struct buffer *out)
{
	static char *android_build; // asking for it runs a program
	if (!android_build)
		android_build = system_android_property("ro.build.fingerprint");
	if (android_build) {
		add_text(out, IDENTITY_OS_NAME, "Android");
		add_text(out, IDENTITY_OS_BUILD, android_build);
		return;
	}
	AUTO_FREE char *text = file_text(AT_FDCWD, "/etc/os-release");
	if (!text)
		text = file_text(AT_FDCWD, "/usr/lib/os-release");
	AUTO_FREE char *lines = xasprintf("\n%s", or_empty(text));
	add_release_value(out, IDENTITY_OS_NAME, lines,
			  (const char *[]){ "\nPRETTY_NAME=", "\nNAME=", NULL });
	add_release_value(
		out, IDENTITY_OS_BUILD, lines,
		(const char *[]){ "\nBUILD_ID=", "\nIMAGE_VERSION=", "\nVERSION_ID=", NULL });
}

void identity_write_system(struct buffer *out)
{
	struct utsname system;
	if (system_uname(&system)) {
		add_text(out, IDENTITY_HOST_NAME, system.nodename);
		add_text(out, IDENTITY_KERNEL_RELEASE, system.release);
		add_text(out, IDENTITY_ARCHITECTURE, system.machine);
	}
	AUTO_FREE char *boot_id = system_boot_id();
	add_text(out, IDENTITY_BOOT_ID, boot_id);
	add_device_id(out);
	add_operating_system(out);
}

void identity_write(const struct file_identity *file, struct buffer *trace)
{
	size_t packet = wire_begin(trace, TRACE_PACKET);
	wire_int(trace, TRACE_PACKET_TRUSTED_UID, (int32_t)geteuid());
	wire_uint(trace, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, SERVICE_SEQUENCE_ID);
	size_t identity = wire_begin(trace, TRACE_PACKET_IDENTITY);
	wire_uint(trace, IDENTITY_VERSION, FORMAT_VERSION);
	if (file->system.size) {
		buffer_append(trace, file->system.data, file->system.size);
	} else {
		if (!file->hides_system)
			identity_write_system(trace);
		wire_uint(trace, IDENTITY_WALL_TIME_NS, clock_ns(CLOCK_REALTIME));
		wire_uint(trace, IDENTITY_BOOT_TIME_NS, clock_boot_ns());
	}
	add_text(trace, IDENTITY_TRACEFERRY_VERSION, TRACEFERRY_VERSION);
	add_text(trace, IDENTITY_SESSION, file->session);
	add_text(trace, IDENTITY_TRIGGER, file->trigger);
	if (file->number)
		wire_uint(trace, IDENTITY_FILE_NUMBER, file->number);
	if (file->withheld_snapshots)
		wire_uint(trace, IDENTITY_WITHHELD_SNAPSHOTS, file->withheld_snapshots);
	buffer_append(trace, file->labels.data, file->labels.size);
	wire_end(trace, identity);
	wire_end(trace, packet);
}
