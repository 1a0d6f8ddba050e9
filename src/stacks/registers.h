// The registers that a sample needs for unwinding, on the architecture that this program is built
// for. They are numbered by their place in a sample.
#pragma once

#include <stdint.h>

#if defined(__x86_64__)
// ax, bx, cx, dx, si, di, bp, sp, ip, and r8 to r15.
#define REGISTER_MASK UINT64_C(0xff01ff)
enum {
	REGISTER_FP = 6,
	REGISTER_SP = 7,
	REGISTER_PC = 8,
	REGISTER_COUNT = 17,
	REGISTER_LINK = -1, // a call pushes the return address
};
#elif defined(__aarch64__)
#define REGISTER_MASK UINT64_C(0x1ffffffff)
enum {
	REGISTER_FP = 29,
	REGISTER_LINK = 30,
	REGISTER_SP = 31,
	REGISTER_PC = 32,
	REGISTER_COUNT = 33,
};
#elif defined(__arm__)
#define REGISTER_MASK UINT64_C(0xffff)
enum {
	REGISTER_FP = -1, // compilers do not agree on its register, or on what it points at
	REGISTER_SP = 13,
	REGISTER_LINK = 14,
	REGISTER_PC = 15,
	REGISTER_COUNT = 16,
};
#else
// Here the kernel follows the frame pointers instead.
#define REGISTER_MASK UINT64_C(0)
enum {
	REGISTER_FP = -1,
	REGISTER_LINK = -1,
	REGISTER_SP = 0,
	REGISTER_PC = 1,
	REGISTER_COUNT = 2,
};
#endif
