// A text as a probe's definition, which is then resolved, and as the kernel's lists of probes.
// Whichever binary or kernel it names, it gets the test program.
#include "base/cleanup.h"
#include "probe/definition.h"
#include "probe/read_back.h"
#include "probe/resolve.h"
#include "support/fuzz.h"
#include "wire/message.h"

static const struct target_name program = { .binary = "programs/app" };

// The linker's --wrap sends the calls of target_open here.
__typeof__(target_open) __wrap_target_open, __real_target_open;

int __wrap_target_open(struct target *target, struct target_name name, struct target_needs needs,
		       struct failure *err)
{
	(void)name;
	REQUIRE(__real_target_open(target, program, needs, err) == 0);
	return 0;
}

static bool try_definition(const char *text)
{
	static struct resolver resolver; // its DWARF is read once
	struct failure err = { "" };
	AUTO_MESSAGE Pb__Probes *probes = probes_create();
	int result = resolver_add(&resolver, program, text, probes, &err);
	strings_deinit(&resolver.notices);
	REQUIRE(result == 0 ? probes->n_probe > 0 : *err.message && !probes->n_probe);
	// What `probe --save` writes must be fit to load.
	FOR_EACH(probe, probes->probe, probes->n_probe)
		REQUIRE(probe_check(*probe, &err) == 0);
	return result == 0;
}

static void on_existing(void *context, const struct existing_probe *probe)
{
	REQUIRE(strstr(probe->line, probe->event) && strchr(probe->definition, '='));
	REQUIRE(!probe->binary || !probe->module);
	*(bool *)context = true;
}

bool fuzz_one(struct span input)
{
	AUTO_FREE char *text = span_to_text(input);
	bool is_accepted = try_definition(text);
	read_back_list(text, false, on_existing, &is_accepted);
	read_back_list(text, true, on_existing, &is_accepted);
	return is_accepted;
}
