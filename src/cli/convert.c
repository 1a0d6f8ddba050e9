// `traceferry convert`: writes any inputs as one Perfetto trace, as CTF, or as CSV.
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/inspect.h"
#include "convert/ctf/export.h"
#include "convert/inputs.h"
#include "convert/symbolize.h"
#include "inspect/csv.h"
#include "output/output.h"

static bool ignore_event(struct event_consumer *consumer, struct machine *machine,
			 struct event *event)
{
	(void)consumer;
	(void)machine;
	(void)event;
	return true;
}

// A Perfetto trace is merged by copying whole packets, so an event that two inputs have recorded
// cannot be left out. `checker` has read the same packets, and has counted such events.
static int check_merge(struct event_reader *checker, struct failure *err)
{
	int status = event_reader_finish(checker, NULL, err);
	if (status < 0 || !event_reader_duplicates(checker))
		return status;
	return refuse(err,
		      "the inputs have recorded %" PRIu64
		      " events separately, which a Perfetto trace "
		      "would show twice; convert them one at a time, or merge them with dump, "
		      "report or --to ctf",
		      event_reader_duplicates(checker));
}

static int to_perfetto(struct conversion *conversion, int argc, char **argv, const char *path,
		       struct failure *err)
{
	AUTO(output_deinit) struct output output;
	int status = output_open_trace(&output, path, NULL, err);
	if (status < 0)
		return status;
	AUTO(event_reader_cleanup)
	struct event_reader *checker =
		event_reader_create(&(struct event_consumer){ .take = ignore_event });
	conversion->checker = event_reader_input(checker).sink;
	conversion->consumer.sink = &output.chain.sink;
	AUTO(inputs_deinit) struct inputs inputs = { 0 };
	status = inputs_open(&inputs, argv + optind, (size_t)(argc - optind), err);
	if (status == 0)
		status = inputs_convert(conversion, &inputs, err);
	conversion->consumer.sink = conversion->checker = NULL;
	if (status == 0)
		status = check_merge(checker, err);
	const struct strings *folders = &conversion->options->symbol_folders;
	if (status == 0 && folders->count)
		status = symbolize(&event_reader_facts(checker)->stacks, folders,
				   &output.chain.sink, err);
	if (status < 0)
		return status;
	status = output_flush_trace(&output, err);
	if (status < 0)
		return status;
	if (!conversion->events && !conversion->copied_packets)
		return inspect_refuse_empty(argc, argv, err);
	return output_commit(&output, err);
}

static void export_cleanup(struct ctf_export **export)
{
	ctf_export_destroy(*export);
}

static int to_ctf(struct conversion *conversion, int argc, char **argv, const char *path,
		  struct failure *err)
{
	AUTO(export_cleanup) struct ctf_export *export = NULL;
	int status = ctf_export_create(&export, path, err);
	if (status < 0)
		return status;
	AUTO(event_reader_cleanup)
	struct event_reader *reader = event_reader_create(ctf_export_consumer(export));
	status = inspect_inputs(conversion, reader, argc, argv, err);
	conversion->events = event_reader_count(reader);
	conversion->copied_packets = 0;
	return status < 0 ? status : ctf_export_commit(export, conversion, err);
}

struct csv_writer {
	struct event_consumer consumer;
	struct output output;
	struct buffer text, scratch;
	uint64_t rows;
	int error;
};

static void csv_writer_deinit(struct csv_writer *csv)
{
	output_deinit(&csv->output);
	buffer_deinit(&csv->text);
	buffer_deinit(&csv->scratch);
}

static void write_rows(struct csv_writer *csv)
{
	if (!csv->error)
		csv->error = fd_write_all(csv->output.fd, csv->text.data, csv->text.size);
	csv->text.size = 0;
}

static bool add_row(struct event_consumer *consumer, struct machine *machine, struct event *event)
{
	(void)machine;
	struct csv_writer *csv = (struct csv_writer *)consumer;
	csv->rows += csv_add_counter(&csv->text, event, &csv->scratch);
	if (csv->text.size >= INSPECT_PRINT_BYTES)
		write_rows(csv);
	return !csv->error;
}

static int to_csv(struct conversion *conversion, int argc, char **argv, const char *path,
		  struct failure *err)
{
	AUTO(csv_writer_deinit) struct csv_writer csv = { .consumer.take = add_row };
	int status = output_open(&csv.output, path, err);
	if (status < 0)
		return status;
	buffer_printf(&csv.text, CSV_HEADING);
	AUTO(event_reader_cleanup) struct event_reader *reader = event_reader_create(&csv.consumer);
	status = inspect_inputs(conversion, reader, argc, argv, err);
	if (status < 0)
		return status;
	if (!csv.rows)
		return refuse(
			err,
			"there are no counters to write; `traceferry dump` prints other events");
	write_rows(&csv);
	if (csv.error)
		return fail(err, -csv.error, "cannot write %s", output_name(&csv.output));
	conversion->events = csv.rows;
	conversion->copied_packets = conversion->cpu_count = 0;
	return output_commit(&csv.output, err);
}

// The values of --to. The first is the default.
static const struct output_format {
	const char *name;
	int (*write)(struct conversion *conversion, int argc, char **argv, const char *path,
		     struct failure *err);
	enum convert_purpose purpose;
	const char *folder; // what messages call the output if it is a folder; NULL for a file
} formats[] = {
	{ "perfetto", to_perfetto, FOR_PERFETTO, NULL },
	{ "ctf", to_ctf, FOR_ANALYSIS, "a CTF trace" },
	{ "csv", to_csv, FOR_ANALYSIS, NULL },
};

static const struct output_format *find_format(const char *name)
{
	FOR_EACH(format, formats, ARRAY_SIZE(formats))
		if (text_equal(format->name, name))
			return format;
	cli_usage_error(&convert_command, "--to takes perfetto, ctf or csv, not \"%s\"", name);
	return NULL;
}

static void log_outcome(const struct conversion *c, const char *path)
{
	AUTO(buffer_deinit) struct buffer what = { 0 };
	if (c->events)
		buffer_printf(&what, "%" PRIu64 " events", c->events);
	if (c->events && c->cpu_count)
		buffer_printf(&what, " from %zu CPU%s", c->cpu_count, c->cpu_count == 1 ? "" : "s");
	if (c->copied_packets)
		buffer_printf(&what, "%s%" PRIu64 " packets of Perfetto traces",
			      c->events ? " and " : "", c->copied_packets);
	log_info("wrote %s to %s%s", buffer_text(&what), path,
		 c->damaged ? "; the input is damaged, and the rest is missing" : "");
}

static int run(int argc, char **argv)
{
	enum {
		SELF_DESCRIBE = INSPECT_FIRST_OWN,
		NO_COMPACT,
		OLD_GENERIC,
		SYMBOLS,
		TO
	};
	static const struct option table[] = {
		INSPECT_OPTIONS,
		{ "output", required_argument, NULL, 'o' },
		{ "to", required_argument, NULL, TO },
		{ "self-describe", required_argument, NULL, SELF_DESCRIBE },
		{ "no-compact-sched", no_argument, NULL, NO_COMPACT },
		{ "old-generic", no_argument, NULL, OLD_GENERIC },
		{ "symbols", required_argument, NULL, SYMBOLS },
		{ 0 },
	};
	AUTO(strings_deinit) struct strings self_describe = { 0 };
	AUTO(strings_deinit) struct strings symbol_folders = { 0 };
	struct convert_options options = { .compact_sched = true,
					   .needs_times = true,
					   .shows_progress = isatty(STDERR_FILENO) };
	const char *path = NULL, *format_name = formats->name;
	for (int option;
	     (option = cli_next_option(&convert_command, argc, argv, "o:", table)) >= 0;) {
		if (option == 'o')
			path = optarg;
		else if (option == OPTION_TICK_RATE)
			options.ticks_per_second = inspect_tick_rate(&convert_command);
		else if (option == TO)
			format_name = optarg;
		else if (option == SELF_DESCRIBE)
			strings_add(&self_describe, optarg);
		else if (option == NO_COMPACT)
			options.compact_sched = false;
		else if (option == OLD_GENERIC)
			options.old_generic = true;
		else if (option == SYMBOLS)
			strings_add(&symbol_folders, optarg);
	}
	options.self_describe = self_describe;
	options.symbol_folders = symbol_folders;
	if (optind == argc)
		return cli_usage_error(&convert_command, "name an input");
	if (!path || !*path)
		return cli_usage_error(&convert_command, "name the output with -o FILE");
	const struct output_format *format = find_format(format_name);
	if (!format)
		return STATUS_USAGE;
	if (format->folder && text_equal(path, "-"))
		return cli_usage_error(&convert_command, "%s is a folder, and needs a name",
				       format->folder);
	if (format->purpose != FOR_PERFETTO && symbol_folders.count)
		return cli_usage_error(&convert_command,
				       "--symbols writes a Perfetto trace; convert that one to %s",
				       format->name);
	if (format->purpose != FOR_PERFETTO &&
	    (options.old_generic || !options.compact_sched || self_describe.count))
		return cli_usage_error(&convert_command,
				       "--to %s keeps every field, and takes no options for "
				       "Perfetto's encodings",
				       format->name);

	options.purpose = format->purpose;
	AUTO(conversion_deinit) struct conversion conversion = { .options = &options };
	struct failure err;
	if (format->write(&conversion, argc, argv, path, &err) < 0)
		return cli_fail(&err);
	log_outcome(&conversion, path);
	return conversion.damaged ? STATUS_FAILED : STATUS_DONE;
}

const struct command convert_command = {
	.name = "convert",
	.summary = "Turn trace.dat, CTF or a capture into a Perfetto trace, or into CTF or CSV",
	.help = "Usage: traceferry convert INPUT... -o OUTPUT [OPTION]...\n"
		"Write a trace for https://ui.perfetto.dev, or CTF for Trace Compass and\n"
		"babeltrace2.\n"
		"\n" INSPECT_INPUTS "\n"
		"  -o, --output OUTPUT      the file, or - for standard output; for CTF, a folder\n"
		"  --to perfetto|ctf|csv    perfetto by default; csv has the counters\n"
		"  --tick-rate HZ           of a trace clock whose input does not give its rate\n"
		"  --symbols DIR            add names, inlined functions and lines to the stacks,\n"
		"                           from the files there with the same build ids; may\n"
		"                           repeat\n"
		"  --self-describe PATTERN  show all fields of these events in the UI, in place\n"
		"                           of Perfetto's tracks; GROUP/NAME with globs; may\n"
		"                           repeat\n"
		"  --no-compact-sched       write scheduler events in full\n"
		"  --old-generic            describe events as Perfetto before v50 reads them\n"
		"\n"
		"Exit status: 0 done; 1 failed, or wrote only what a damaged input still held;\n"
		"2 wrong usage.\n"
		"\n"
		"Examples:\n"
		"  traceferry convert trace.dat -o board.pftrace\n"
		"  traceferry convert trace.dat -o board.pftrace --self-describe 'timer/*'\n"
		"  traceferry convert lttng-session trace.dat -o merged.pftrace\n"
		"  traceferry convert board.pftrace --to ctf -o board-ctf\n"
		"  traceferry convert counters.pftrace --to csv -o counters.csv\n",
	.run = run,
};
