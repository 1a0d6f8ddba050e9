#include "ipc/machine_info.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/system.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "version.h"
#include "wire/writer.h"

static void write_android(struct buffer *out)
{
	static const struct {
		uint32_t field;
		const char *property;
	} texts[] = {
		{ SYSTEM_INFO_ANDROID_BUILD_FINGERPRINT, "ro.build.fingerprint" },
		{ SYSTEM_INFO_ANDROID_DEVICE_MANUFACTURER, "ro.product.manufacturer" },
		{ SYSTEM_INFO_ANDROID_SOC_MODEL, "ro.soc.model" },
		{ SYSTEM_INFO_ANDROID_GUEST_SOC_MODEL, "ro.boot.guest_soc.model" },
		{ SYSTEM_INFO_ANDROID_HARDWARE_REVISION, "ro.boot.hardware.revision" },
		{ SYSTEM_INFO_ANDROID_STORAGE_MODEL, "ro.boot.hardware.ufs" },
		{ SYSTEM_INFO_ANDROID_RAM_MODEL, "ro.boot.hardware.ddr" },
		{ SYSTEM_INFO_ANDROID_SERIAL_CONSOLE, "init.svc.console" },
	};
	// The properties are read once, because reading each starts a process.
	static struct buffer fields;
	static bool is_known;
	if (!is_known) {
		AUTO_FREE char *sdk = system_android_property("ro.build.version.sdk");
		if (sdk)
			wire_uint(&fields, SYSTEM_INFO_ANDROID_SDK_VERSION, text_leading_u64(sdk));
		FOR_EACH(text, texts, ARRAY_SIZE(texts)) {
			AUTO_FREE char *value = system_android_property(text->property);
			if (value)
				wire_string(&fields, text->field, value);
		}
	}
	is_known = true;
	buffer_append(out, fields.data, fields.size);
}

void machine_info_write(struct buffer *out)
{
	struct utsname system;
	if (system_uname(&system)) {
		size_t begun = wire_begin(out, SYSTEM_INFO_UTSNAME);
		wire_string(out, UTSNAME_SYSNAME, system.sysname);
		wire_string(out, UTSNAME_VERSION, system.version);
		wire_string(out, UTSNAME_RELEASE, system.release);
		wire_string(out, UTSNAME_MACHINE, system.machine);
		wire_end(out, begun);
	}
	struct tm local;
	if (localtime_r(&(time_t){ time(NULL) }, &local))
		wire_int(out, SYSTEM_INFO_TIMEZONE_OFF_MINS, local.tm_gmtoff / 60);
	uint64_t page_size = (uint64_t)sysconf(_SC_PAGESIZE);
	wire_string(out, SYSTEM_INFO_TRACING_SERVICE_VERSION, "traceferry " TRACEFERRY_VERSION);
	wire_uint(out, SYSTEM_INFO_PAGE_SIZE, page_size);
	wire_uint(out, SYSTEM_INFO_NUM_CPUS, system_cpu_count());
	wire_uint(out, SYSTEM_INFO_SYSTEM_RAM_BYTES, (uint64_t)sysconf(_SC_PHYS_PAGES) * page_size);
	AUTO_FREE char *boot_id = system_boot_id();
	if (boot_id)
		wire_string(out, SYSTEM_INFO_BOOT_ID, boot_id);
	write_android(out);
}

void machine_info_write_clocks(struct buffer *out, uint32_t field)
{
	static const struct {
		clockid_t system;
		uint32_t id;
	} clocks[] = {
		{ CLOCK_BOOTTIME, BUILTIN_CLOCK_BOOTTIME },
		{ CLOCK_REALTIME_COARSE, BUILTIN_CLOCK_REALTIME_COARSE },
		{ CLOCK_MONOTONIC_COARSE, BUILTIN_CLOCK_MONOTONIC_COARSE },
		{ CLOCK_REALTIME, BUILTIN_CLOCK_REALTIME },
		{ CLOCK_MONOTONIC, BUILTIN_CLOCK_MONOTONIC },
		{ CLOCK_MONOTONIC_RAW, BUILTIN_CLOCK_MONOTONIC_RAW },
	};
	// Read all clocks before encoding any, so that the readings are close together.
	uint64_t times[ARRAY_SIZE(clocks)];
	for (size_t i = 0; i < ARRAY_SIZE(clocks); i++)
		times[i] = clock_kernel_ns(clocks[i].system);
	for (size_t i = 0; i < ARRAY_SIZE(clocks); i++) {
		size_t begun = wire_begin(out, field);
		wire_uint(out, CLOCK_SNAPSHOT_CLOCK_CLOCK_ID, clocks[i].id);
		wire_uint(out, CLOCK_SNAPSHOT_CLOCK_TIMESTAMP, times[i]);
		wire_end(out, begun);
	}
}
