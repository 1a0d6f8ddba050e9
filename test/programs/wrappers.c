// Functions that end with a jump into the C library.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, used))

KEEP size_t measure(const char *text)
{
	return strlen(text);
}

KEEP int nap(unsigned microseconds)
{
	return usleep(microseconds);
}

KEEP void *load(const char *name)
{
	return dlopen(name, RTLD_NOW);
}

int main(int count, char **words)
{
	printf("%zu\n", measure(words[count - 1]));
	printf("%d\n", nap(100000U * (unsigned)count));
	printf("%d\n", load(words[count - 1]) != NULL);
	return 0;
}
