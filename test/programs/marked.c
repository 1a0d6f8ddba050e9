// Every kind of value that traceferry.h takes. It is C and C++, and with -DLIBRARY a library.
// Prints how many arguments were evaluated.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <traceferry.h>

#ifdef __cplusplus
#include <stdexcept>
#include <string>
#define C_FUNCTION extern "C"
#else
#define C_FUNCTION
#endif

C_FUNCTION void in_library(int job);

#ifdef LIBRARY

void in_library(int job)
{
	TRACEFERRY_SCOPE(__func__);
	TRACEFERRY_ASYNC_END("job", job, "in", "library");
}

#else

enum level {
	LOW = -2
};

static int evaluated;

__attribute__((noinline)) static int leave_early(int n)
{
	TRACEFERRY_SCOPE("outer", "n", ++evaluated);
	TRACEFERRY_SCOPE("inner");
	if (n)
		return n;
#ifdef __cplusplus
	throw std::runtime_error("left");
#else
	return 0;
#endif
}

int main(int count, char **words)
{
	static char long_text[5000];
	struct {
		unsigned three : 3;
		bool on;
	} bits = { 5, true };
	char name[] = "50% \"done\"";
	const char *nothing = count > 5 ? words[0] : NULL;
	enum level level = LOW;
	memset(long_text, 'a', sizeof(long_text) - 2);
	long_text[sizeof(long_text) - 2] = 'z';

	TRACEFERRY_INSTANT("numbers", "char", (signed char)-3, "short", (unsigned short)65535,
			   "int", -count, "big", UINT64_MAX, "float", 1.5F, "bool", bits.on, "bits",
			   bits.three, "enum", level);
	TRACEFERRY_INSTANT(name, "array", name, "empty", "", "null", nothing, "a.b c",
			   (void *)(uintptr_t)0x1234);
	TRACEFERRY_INSTANT("long", "text", long_text);
#ifdef __cplusplus
	TRACEFERRY_INSTANT(std::string("temporary"), "text", std::string(40, 'x') + "y");
	try {
		leave_early(count - 1);
	} catch (const std::exception &) {
	}
#else
	TRACEFERRY_INSTANT("temporary", "text", "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxy");
	leave_early(count - 1);
#endif
	TRACEFERRY_BEGIN("first");
	TRACEFERRY_BEGIN("never ended");
	TRACEFERRY_END("first", "result", 7);
	TRACEFERRY_ASYNC_BEGIN("job", 9);
	in_library(9);
	TRACEFERRY_COUNTER("depth", -4);
	TRACEFERRY_COUNTER("load", 0.25);
	printf("%d %d\n", evaluated, (int)TRACEFERRY_ENABLED());
	return 0;
}

#endif
