#include "probe/go.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/decoder.h"

enum {
	MAX_CHECK_SIZE = 48 // in bytes
};

int go_check_convention(const struct target *target, const struct symbol *function,
			struct failure *err)
{
	if (!target->machine || !target->machine->go_argument_count)
		return refuse(err, "Go's registers are known only for x86-64 and arm64");
	if (text_ends_with(function->name, GO_ASSEMBLY_SUFFIX))
		return refuse(err, "it is written in Go's assembly language");
	// The runtime has had this function since it began to pass arguments in registers.
	FOR_EACH(symbol, target->symbols.items, target->symbols.count)
		if (text_after(symbol->name, "runtime.spillArgs"))
			return 0;
	return refuse(err, "it was built before Go 1.18, and takes its arguments on the stack");
}

//   entry:  compare the stack pointer with the limit
//           jump if lower to grow       (twice, for a large frame)
//           ...                         <- the result
//   grow:   save the arguments, call the runtime, load them again
//           jump to entry
uint64_t go_after_stack_check(const struct target *target, const struct symbol *function)
{
	AUTO(buffer_deinit) struct buffer code = { 0 };
	target_read(target, function->address, function->size, &code);
	uint64_t result = function->address, grow = 0;
	bool has_called = false;
	for (size_t at = 0; at < code.size;) {
		struct instruction instruction = decode_instruction(
			target->machine, span_from(span_of(&code), at), function->address + at);
		bool is_jump = instruction.flow == FLOW_JUMP;
		at += instruction.size;
		if (has_called && is_jump && instruction.target == function->address)
			return result;
		if (is_jump && instruction.is_conditional && at <= MAX_CHECK_SIZE &&
		    (!grow || grow == instruction.target)) {
			grow = instruction.target;
			result = function->address + at;
		}
		has_called |=
			grow && function->address + at > grow && instruction.flow == FLOW_CALL;
		if (!instruction.size)
			break;
	}
	return function->address;
}
