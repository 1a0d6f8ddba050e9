// Prints a capture's records as libtraceevent reads them, a JSON line each: the tests' independent
// judge of our translator.
//
//   traceevent_dump CAPTURE PAGE_SIZE LONG_SIZE big|little
#include <glob.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <event-parse.h>
#include <kbuffer.h>

static void load_format(struct tep_handle *tep, char *path)
{
	static char text[1 << 17];
	FILE *file = fopen(path, "r");
	if (!file)
		exit(EXIT_FAILURE);
	size_t size = fread(text, 1, sizeof(text), file);
	fclose(file);
	char *group = path + strlen("events/");
	*strchr(group, '/') = '\0';
	tep_parse_event(tep, text, size, group); // it keeps the fields even if it balks at the rest
}

static void print_field(struct tep_event *event, struct tep_format_field *field,
			struct tep_record *record)
{
	printf("{\"name\":\"%s\",\"type\":\"%s\",", field->name, field->type);
	unsigned long long number;
	if (!(field->flags & (TEP_FIELD_IS_ARRAY | TEP_FIELD_IS_DYNAMIC)) &&
	    tep_read_number_field(field, record->data, &number) == 0) {
		printf("\"number\":%llu,\"size\":%d,", number, field->size);
	} else {
		int size = 0;
		const unsigned char *data =
			tep_get_field_raw(NULL, event, field->name, record, &size, 0);
		if (!field->size)
			size = record->size - field->offset;
		printf("\"size\":%u,\"bytes\":\"", field->elementsize);
		for (int i = 0; i < size; i++)
			printf("%02x", data[i]);
		printf("\",");
	}
	printf("\"signed\":%d}", !!(field->flags & TEP_FIELD_IS_SIGNED));
}

static void print_record(struct tep_handle *tep, struct tep_record *record)
{
	struct tep_event *event = tep_find_event_by_record(tep, record);
	if (!event)
		exit(EXIT_FAILURE);
	printf("{\"cpu\":%d,\"time\":%llu,\"pid\":%d,\"name\":\"%s\",\"fields\":[", record->cpu,
	       record->ts, tep_data_pid(tep, record), event->name);
	for (struct tep_format_field *field = event->format.fields; field; field = field->next) {
		print_field(event, field, record);
		printf("%s", field->next ? "," : "");
	}
	puts("]}");
}

static void print_cpu(struct tep_handle *tep, struct kbuffer *kbuffer, const char *path,
		      size_t size)
{
	struct tep_record record = { .cpu = (int)strtol(path + strlen("per_cpu/cpu"), NULL, 10) };
	void *page = malloc(size);
	FILE *file = fopen(path, "r");
	if (!page || !file)
		exit(EXIT_FAILURE);
	while (fread(page, size, 1, file) == 1) {
		kbuffer_load_subbuffer(kbuffer, page);
		for (record.data = kbuffer_read_event(kbuffer, &record.ts); record.data;
		     record.data = kbuffer_next_event(kbuffer, &record.ts)) {
			record.size = kbuffer_event_size(kbuffer);
			print_record(tep, &record);
		}
	}
	fclose(file);
	free(page);
}

int main(int argc, char **argv)
{
	glob_t formats, pipes;
	if (argc != 5 || chdir(argv[1]) < 0 || glob("events/*/*/format", 0, NULL, &formats) ||
	    glob("per_cpu/*/trace_pipe_raw", 0, NULL, &pipes))
		return EXIT_FAILURE;
	bool wide = strcmp(argv[3], "8") == 0, big = strcmp(argv[4], "big") == 0;
	struct tep_handle *tep = tep_alloc();
	tep_set_loglevel(TEP_LOG_NONE);
	tep_set_long_size(tep, wide ? 8 : 4);
	tep_set_file_bigendian(tep, big ? TEP_BIG_ENDIAN : TEP_LITTLE_ENDIAN);
	for (size_t i = 0; i < formats.gl_pathc; i++)
		load_format(tep, formats.gl_pathv[i]);

	struct kbuffer *kbuffer = kbuffer_alloc(wide ? KBUFFER_LSIZE_8 : KBUFFER_LSIZE_4,
						big ? KBUFFER_ENDIAN_BIG : KBUFFER_ENDIAN_LITTLE);
	for (size_t i = 0; i < pipes.gl_pathc; i++)
		print_cpu(tep, kbuffer, pipes.gl_pathv[i], strtoul(argv[2], NULL, 10));
	return EXIT_SUCCESS;
}
