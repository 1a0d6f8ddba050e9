// For each line of bytes in hex, prints the size of the instruction that they start.
#include <stdio.h>

#include "probe/x86.h"

int main(void)
{
	for (char line[128]; fgets(line, sizeof(line), stdin);) {
		uint8_t code[32] = { 0 };
		char *at = line;
		for (size_t i = 0; i < sizeof(code) && *at != '\n'; i++)
			code[i] = (uint8_t)strtoul(at, &at, 16);
		printf("%zu\n", x86_decode((struct span){ code, sizeof(code) }, true, 0).size);
	}
	return 0;
}
