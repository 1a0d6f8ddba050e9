// Commits the fault that its argument names, to show that the tests notice a sanitizer's finding:
// `faulty leak`, `faulty overflow` or `faulty undefined`. With any other word it does no wrong.
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static char *volatile block;
static volatile int number = INT_MAX;

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	// Several blocks, because a stale copy of the last pointer may stay on the stack.
	for (int i = 0; i < 10; i++) {
		block = malloc(8);
		if (strcmp(argv[1], "overflow") == 0)
			block[8] = 1;
		if (strcmp(argv[1], "leak") != 0)
			free(block);
	}
	if (strcmp(argv[1], "undefined") == 0)
		number = number + 1;
	return 0;
}
