#include <stdlib.h>

#include "ftrace/translate/records_choice.h"

records_encoder *records_choose_encoder(void)
{
	// AMD runs pdep in microcode before Zen 3, slower than the portable shifts.
	bool slow_pdep = __builtin_cpu_is("amdfam15h") || __builtin_cpu_is("amdfam17h");
	// Every CPU that has both also has lzcnt, which that build uses too.
	bool has_bmi2 = __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
	if (getenv("TRACEFERRY_PORTABLE") || slow_pdep || !has_bmi2)
		return records_encode_portable;
	return records_encode_bmi2;
}
