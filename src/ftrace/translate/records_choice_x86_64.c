#include <cpuid.h>
#include <stdlib.h>

#include "ftrace/translate/records_choice.h"

enum {
	ZEN_3_FAMILY = 0x19
};

struct cpuid {
	unsigned a, b, c, d;
};

// All zeros if the CPU lacks the leaf.
static struct cpuid ask_cpu(unsigned leaf)
{
	struct cpuid answer = { 0 };
	__get_cpuid_count(leaf, 0, &answer.a, &answer.b, &answer.c, &answer.d);
	return answer;
}

// AMD runs pdep in microcode before Zen 3, slower than shifts.
static bool has_slow_pdep(void)
{
	unsigned signature = ask_cpu(1).a;
	unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
	return ask_cpu(0).b == signature_AMD_ebx && family < ZEN_3_FAMILY;
}

records_encoder *records_choose_encoder(void)
{
	if (getenv("TRACEFERRY_PORTABLE") || !(ask_cpu(0x80000001).c & bit_LZCNT))
		return records_encode_portable;
	unsigned both = bit_BMI | bit_BMI2;
	return (ask_cpu(7).b & both) == both && !has_slow_pdep() ? records_encode_bmi2
								 : records_encode_lzcnt;
}
