#include "producer/proc/system_info.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "wire/writer.h"

#define CPU_FOLDER "/sys/devices/system/cpu/cpu%" PRIu32

// The lines of /proc/cpuinfo that identify an Arm CPU, with the base of each value and its field.
static const struct {
	char key[17];
	uint8_t base, number;
} arm_fields[] = {
	{ "CPU implementer", 16, CPU_INFO_ARM_CPU_IDENTIFIER_IMPLEMENTER },
	{ "CPU architecture", 10, CPU_INFO_ARM_CPU_IDENTIFIER_ARCHITECTURE },
	{ "CPU variant", 16, CPU_INFO_ARM_CPU_IDENTIFIER_VARIANT },
	{ "CPU part", 16, CPU_INFO_ARM_CPU_IDENTIFIER_PART },
	{ "CPU revision", 10, CPU_INFO_ARM_CPU_IDENTIFIER_REVISION },
};

// A feature's position here is its bit in Perfetto's `features` field.
static const char *const feature_names[] = { "mte", "mte3" };

// One paragraph of /proc/cpuinfo. The strings point into the file's text.
struct cpu {
	uint32_t number;
	const char *model;
	const char *arm_values[ARRAY_SIZE(arm_fields)];
	uint64_t features;
};

// Writes the frequencies of both lists in ascending order, without repeats.
static void write_frequencies(struct buffer *out, uint32_t cpu)
{
	static const char *const lists[] = { "available", "boost" };
	AUTO(numbers_deinit) struct numbers all = { 0 };
	FOR_EACH(list, lists, ARRAY_SIZE(lists)) {
		AUTO_FREE char *text = file_text(
			AT_FDCWD, CPU_FOLDER "/cpufreq/scaling_%s_frequencies", cpu, *list);
		if (!text)
			continue;
		for (char *cursor = text, *word; (word = text_next_word(&cursor));)
			*APPEND(all.items, all.count) = (uint32_t)text_leading_u64(word);
	}
	numbers_sort(&all);
	for (size_t i = 0; i < all.count; i++)
		if (!i || all.items[i] != all.items[i - 1])
			wire_uint(out, CPU_INFO_CPU_FREQUENCIES, all.items[i]);
}

static void write_arm_identifier(struct buffer *out, const struct cpu *cpu)
{
	FOR_EACH(value, cpu->arm_values, ARRAY_SIZE(arm_fields))
		if (!*value)
			return;
	size_t identifier = wire_begin(out, CPU_INFO_CPU_ARM_IDENTIFIER);
	for (size_t i = 0; i < ARRAY_SIZE(arm_fields); i++)
		wire_uint(out, arm_fields[i].number,
			  strtoul(cpu->arm_values[i], NULL, arm_fields[i].base));
	wire_end(out, identifier);
}

static void write_cpu(struct buffer *out, const struct cpu *cpu)
{
	size_t entry = wire_begin(out, CPU_INFO_CPUS);
	wire_string(out, CPU_INFO_CPU_PROCESSOR, cpu->model);
	uint64_t capacity;
	if (file_number(AT_FDCWD, &capacity, CPU_FOLDER "/cpu_capacity", cpu->number))
		wire_uint(out, CPU_INFO_CPU_CAPACITY, capacity);
	write_frequencies(out, cpu->number);
	write_arm_identifier(out, cpu);
	if (cpu->features)
		wire_uint(out, CPU_INFO_CPU_FEATURES, cpu->features);
	wire_end(out, entry);
}

static void read_features(struct cpu *cpu, char *names)
{
	for (const char *name; (name = text_next_word(&names));)
		for (size_t i = 0; i < ARRAY_SIZE(feature_names); i++)
			if (text_equal(name, feature_names[i]))
				cpu->features |= UINT64_C(1) << i;
}

static void read_attribute(struct cpu *cpu, const char *key, char *value)
{
	if (text_equal(key, "model name"))
		cpu->model = value;
	for (size_t i = 0; i < ARRAY_SIZE(arm_fields); i++)
		if (text_equal(key, arm_fields[i].key))
			cpu->arm_values[i] = value;
	if (text_equal(key, "Features"))
		read_features(cpu, value);
}

static void write_cpus(struct buffer *out)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, "/proc/cpuinfo");
	if (!text)
		return;
	AUTO_FREE struct cpu *cpus = NULL;
	size_t count = 0;
	const char *shared_model = "unknown"; // older Arm kernels give one model for all CPUs
	for (char *cursor = text, *line; (line = text_next_line(&cursor));) {
		char *value = strchr(line, ':');
		if (!value)
			continue;
		*value = '\0';
		value = text_trim(value + 1);
		const char *key = text_trim(line);
		uint64_t number;
		if (text_equal(key, "Processor"))
			shared_model = value;
		else if (text_equal(key, "processor") && text_to_u64(value, &number))
			*APPEND(cpus, count) =
				(struct cpu){ .number = (uint32_t)number, .model = shared_model };
		else if (count)
			read_attribute(&cpus[count - 1], key, value);
	}

	// An entry's position is its CPU's number, so the offline CPUs, which the file skips, need
	// entries too.
	uint32_t next = 0;
	FOR_EACH(cpu, cpus, count) {
		for (; next < cpu->number; next++)
			write_cpu(out, &(struct cpu){ .number = next, .model = shared_model });
		write_cpu(out, cpu);
		next++;
	}
}

// True for the word of /proc/interrupts that says how an interrupt is triggered.
static bool is_trigger_type(const char *word)
{
	return text_equal(word, "Level") || text_equal(word, "Edge") ||
	       text_ends_with(word, "-edge") || text_ends_with(word, "-level") ||
	       text_ends_with(word, "-fasteoi");
}

// A line is "IRQ: COUNT... CONTROLLER TRIGGER_TYPE NAME...", with a count for each CPU. The name is
// whatever follows the last trigger type, or the last word if the line has no trigger type.
static void write_interrupt(struct buffer *out, char *line, size_t cpu_count)
{
	const char *irq = text_next_word(&line);
	if (!irq || !strspn(irq, TEXT_DIGITS))
		return;
	for (size_t i = 0; i < cpu_count + 1; i++)
		text_next_word(&line); // skips the counts and the controller
	AUTO(buffer_deinit) struct buffer name = { 0 };
	bool after_trigger = false;
	for (const char *word; (word = text_next_word(&line));) {
		if (is_trigger_type(word)) {
			after_trigger = true;
			name.size = 0;
			continue;
		}
		if (!after_trigger)
			name.size = 0;
		buffer_printf(&name, "%s%s", name.size ? " " : "", word);
	}
	if (!name.size)
		return;
	size_t entry = wire_begin(out, INTERRUPT_INFO_IRQ_MAPPING);
	wire_uint(out, INTERRUPT_INFO_INTERRUPT_MAPPING_IRQ_ID, text_leading_u64(irq));
	wire_bytes(out, INTERRUPT_INFO_INTERRUPT_MAPPING_NAME, name.data, name.size);
	wire_end(out, entry);
}

static void write_interrupts(struct buffer *out)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, "/proc/interrupts");
	if (!text)
		return;
	char *cursor = text;
	char *heading = text_next_line(&cursor); // "CPU0 CPU1 ..."
	size_t cpu_count = 0;
	while (heading && text_next_word(&heading))
		cpu_count++;
	if (cpu_count == 0)
		return;
	for (char *line; (line = text_next_line(&cursor));)
		write_interrupt(out, line, cpu_count);
}

static void send_message(struct source *source, uint32_t number, void (*write)(struct buffer *out))
{
	size_t message = wire_begin(&source->packet, number);
	write(&source->packet);
	wire_end(&source->packet, message);
	source_send(source, clock_boot_ns());
}

static void start(struct source *source)
{
	send_message(source, TRACE_PACKET_CPU_INFO, write_cpus);
	if (source->config->system_info_config && source->config->system_info_config->irq_names)
		send_message(source, TRACE_PACKET_INTERRUPT_INFO, write_interrupts);
}

const struct source_type system_info_source = { .name = "linux.system_info", .start = start };
