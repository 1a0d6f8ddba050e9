// The entry point, which picks the subcommand by the program's name or by its first argument.
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/nearest.h"
#include "base/text.h"
#include "cli/cli.h"
#include "version.h"

// The command, or if the meson option has left it out, a stand-in that says so.
#define OPTIONAL(is_there, option, word)                                         \
	((is_there) ? &word##_command                                            \
		    : &(const struct command){ .name = #word,                    \
					       .alias = #word,                   \
					       .summary = "(not in this build)", \
					       .missing_option = (option) })

static const struct command *const commands[] = {
	&record_command,
	&service_command,
	&snapshot_command,
	&trigger_command,
	&status_command,
	&reload_command,
	&start_command,
	&stop_command,
	&rotate_command,
	&check_command,
	&list_command,
	OPTIONAL(HAS_PROBES, "probes", probe),
	&producer_command,
	OPTIONAL(HAS_CONVERT, "convert", convert),
	OPTIONAL(HAS_DUMP, "dump", dump),
	OPTIONAL(HAS_INSPECT, "inspect", report),
	OPTIONAL(HAS_INSPECT, "inspect", explain),
	OPTIONAL(HAS_INSPECT, "inspect", diff),
	OPTIONAL(HAS_DUMP, "dump", watch),
	OPTIONAL(HAS_DUMP, "dump", info),
};

// The commands that a link to the program selects by its name.
static const struct command *const linked_commands[] = {
	&producer_command,
	&service_command,
	OPTIONAL(HAS_CLIENT, "client", perfetto),
	OPTIONAL(HAS_CLIENT, "client", trigger_perfetto),
};

static int run(const struct command *command, int argc, char **argv)
{
	if (command->run)
		return cli_flush_output(command->run(argc, argv));
	log_error("%s is not in this build: configure it with -D%s=enabled, or use another "
		  "machine's traceferry",
		  command->name, command->missing_option);
	return STATUS_FAILED;
}

static void print_help(FILE *out)
{
	fputs("Usage: traceferry COMMAND [OPTION]...\n"
	      "A small, fast, Perfetto-compatible tracer for Linux.\n\n",
	      out);
	FOR_EACH(command, commands, ARRAY_SIZE(commands))
		fprintf(out, "  %-10s %s\n", (*command)->name, (*command)->summary);
	fputs("\nA first trace, as root:  traceferry record -t 5s -o first.pftrace\n"
	      "`traceferry COMMAND --help` has each one's options and examples.\n",
	      out);
}

// Opens /dev/null in place of any closed standard descriptor. Otherwise the first file that we open
// would take that number, and the log or the results would be written into it.
static void fill_standard_descriptors(void)
{
	int fd;
	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		continue;
	close_fd(&fd);
}

static bool is_alias_of(const struct command *command, const char *program_path)
{
	const char *slash = strrchr(program_path, '/');
	return text_equal(command->alias, slash ? slash + 1 : program_path);
}

int main(int argc, char **argv)
{
	fill_standard_descriptors();
	// With these ignored, a closed pipe or a file size limit is an error of the write itself.
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	// If our parent has left this ignored, waitpid cannot tell how a child has ended.
	signal(SIGCHLD, SIG_DFL);

	FOR_EACH(command, linked_commands, ARRAY_SIZE(linked_commands))
		if (argc > 0 && is_alias_of(*command, argv[0]))
			return run(*command, argc, argv);
	if (argc < 2) {
		print_help(stderr);
		return STATUS_USAGE;
	}
	if (text_equal(argv[1], "--help") || text_equal(argv[1], "-h") ||
	    text_equal(argv[1], "help")) {
		print_help(stdout);
		return cli_flush_output(STATUS_DONE);
	}
	if (text_equal(argv[1], "--version")) {
		cli_print_version();
		return cli_flush_output(STATUS_DONE);
	}

	struct nearest nearest = { .wanted = argv[1] };
	FOR_EACH(command, commands, ARRAY_SIZE(commands)) {
		if (text_equal((*command)->name, argv[1]))
			return run(*command, argc - 1, argv + 1);
		nearest_consider(&nearest, (*command)->name);
	}
	return cli_usage_error(NULL, "no command \"%s\"; the nearest is \"%s\"", argv[1],
			       nearest.best);
}
