#include "recorder/persistent/status_config.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/sha256.h"
#include "base/units.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

static void add_limit(struct buffer *out, uint32_t number, uint64_t limit)
{
	if (limit)
		wire_uint(out, number, limit);
}

void status_config_describe(const struct plan_set *config, struct budget *budget,
			    const char *refusal, struct buffer *out)
{
	if (!config->settings) // the process is ending
		return;
	budget_update(budget);
	size_t begun = wire_begin(out, STATUS_RESPONSE_CONFIG);
	wire_uint(out, CONFIG_STATUS_LOADED_UNIX_MS, config->loaded_unix_ms);
	wire_string(out, CONFIG_STATUS_REFUSAL, refusal);
	add_limit(out, CONFIG_STATUS_QUOTA_BYTES, config->settings->quota_kb * 1024);
	add_limit(out, CONFIG_STATUS_WRITE_BYTES_PER_DAY, budget->day_bytes);
	wire_uint(out, CONFIG_STATUS_WRITTEN_TODAY_BYTES, budget->day.spent_bytes);
	wire_uint(out, CONFIG_STATUS_DAY_ENDS_IN_MS, budget_seconds_left(budget) * 1000);
	add_limit(out, CONFIG_STATUS_MEMORY_LIMIT_BYTES, config->memory_limit_bytes);
	wire_uint(out, CONFIG_STATUS_MEMORY_BYTES, config->service_bytes + config->kernel_bytes);
	wire_end(out, begun);

	FOR_EACH(file, config->files, config->file_count) {
		uint8_t digest[SHA256_SIZE];
		sha256(span_of(&file->text), digest);
		AUTO_FREE char *hex = text_of_hex(digest, file->config ? sizeof(digest) : 0);
		begun = wire_begin(out, STATUS_RESPONSE_FILE);
		wire_string(out, CONFIG_FILE_STATUS_PATH, file->path);
		wire_string(out, CONFIG_FILE_STATUS_SHA256, hex);
		wire_string(out, CONFIG_FILE_STATUS_ERROR, file->error.message);
		wire_end(out, begun);
	}
	FOR_EACH(problem, config->problems.items, config->problems.count)
		wire_string(out, STATUS_RESPONSE_PROBLEM, *problem);
}

void status_config_write_files(const struct plan_set *config, struct buffer *out)
{
	FOR_EACH(file, config->files, config->file_count) {
		if (!file->config)
			continue;
		text_append_line(out, "# %s", file->path);
		buffer_append(out, file->text.data, file->text.size);
		if (out->data[out->size - 1] != '\n')
			buffer_append(out, "\n", 1);
	}
}

void status_config_write_text(struct span response, struct buffer *out)
{
	struct span config = wire_get_bytes(response, STATUS_RESPONSE_CONFIG);
	if (!config.data)
		return;
#define GET(name) wire_get_uint(config, CONFIG_STATUS_##name)
	uint64_t now_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
	text_append_line(out, "Config, loaded %s ago",
			 units_time(now_ms - MIN(now_ms, GET(LOADED_UNIX_MS))).text);
	FOR_EACH_NUMBERED(file, response, STATUS_RESPONSE_FILE) {
		AUTO_FREE char *path = wire_get_string(file->bytes, CONFIG_FILE_STATUS_PATH);
		AUTO_FREE char *hash = wire_get_string(file->bytes, CONFIG_FILE_STATUS_SHA256);
		text_append_line(out, "  %s: %s%.12s", path, *hash ? "SHA-256 " : "left out", hash);
	}
	if (GET(WRITE_BYTES_PER_DAY))
		text_append_line(out, "  budget: %s of %s written; the day ends in %s",
				 units_bytes(GET(WRITTEN_TODAY_BYTES)).text,
				 units_bytes(GET(WRITE_BYTES_PER_DAY)).text,
				 units_time(GET(DAY_ENDS_IN_MS)).text);
	if (GET(MEMORY_LIMIT_BYTES))
		text_append_line(out, "  memory: %s of %s", units_bytes(GET(MEMORY_BYTES)).text,
				 units_bytes(GET(MEMORY_LIMIT_BYTES)).text);
#undef GET
	AUTO_FREE char *refusal = wire_get_string(config, CONFIG_STATUS_REFUSAL);
	if (*refusal)
		text_append_line(out, "  the last reload was refused: %s", refusal);
	FOR_EACH_NUMBERED(problem, response, STATUS_RESPONSE_PROBLEM) {
		AUTO_FREE char *text = span_to_text(problem->bytes);
		text_append_line(out, "  error: %s", text);
	}
}

static void put_text(struct buffer *out, const char *key, struct span message, uint32_t number)
{
	AUTO_FREE char *text = wire_get_string(message, number);
	json_string(out, key, *text ? text : NULL);
}

void status_config_write_json(struct span response, struct buffer *out)
{
	static const char *const numbers[] = {
		[CONFIG_STATUS_LOADED_UNIX_MS] = "loaded_unix_ms",
		[CONFIG_STATUS_QUOTA_BYTES] = "quota_bytes",
		[CONFIG_STATUS_WRITE_BYTES_PER_DAY] = "write_bytes_per_day",
		[CONFIG_STATUS_WRITTEN_TODAY_BYTES] = "written_today_bytes",
		[CONFIG_STATUS_DAY_ENDS_IN_MS] = "day_ends_in_ms",
		[CONFIG_STATUS_MEMORY_LIMIT_BYTES] = "memory_limit_bytes",
		[CONFIG_STATUS_MEMORY_BYTES] = "memory_bytes",
	};
	struct span config = wire_get_bytes(response, STATUS_RESPONSE_CONFIG);
	if (!config.data) {
		json_string(out, "config", NULL);
		return;
	}
	json_open(out, "config", '{');
	for (uint32_t number = 0; number < ARRAY_SIZE(numbers); number++)
		if (numbers[number])
			json_uint_or_null(out, numbers[number],
					  wire_get_uint_or(config, number, JSON_NULL));
	put_text(out, "refused_reload", config, CONFIG_STATUS_REFUSAL);
	json_open(out, "files", '[');
	FOR_EACH_NUMBERED(file, response, STATUS_RESPONSE_FILE) {
		json_open(out, NULL, '{');
		put_text(out, "path", file->bytes, CONFIG_FILE_STATUS_PATH);
		put_text(out, "sha256", file->bytes, CONFIG_FILE_STATUS_SHA256);
		put_text(out, "error", file->bytes, CONFIG_FILE_STATUS_ERROR);
		json_close(out, '}');
	}
	json_close(out, ']');
	json_close(out, '}');
}
