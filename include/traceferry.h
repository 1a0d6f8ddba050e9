/* traceferry.h: slices, instants and counters from your own C or C++ code. There is no library to
 * link. The manual page is traceferry.h(3).
 *
 *   TRACEFERRY_SCOPE("decode", "frame", n, "path", path);     a slice until the end of the block
 *   TRACEFERRY_BEGIN("load");  TRACEFERRY_END("load");        a slice on one thread
 *   TRACEFERRY_ASYNC_BEGIN("job", id);                        a slice across threads
 *   TRACEFERRY_ASYNC_END("job", id, "failed", failed);
 *   TRACEFERRY_INSTANT("retry", "attempt", 3);
 *   TRACEFERRY_COUNTER("queue", length);
 *   TRACEFERRY_TRIGGER("stall");                              has a flight recorder save a snapshot
 *   if (TRACEFERRY_ENABLED()) ...                             true while something records
 *
 * After the name, and the id if there is one, come up to 8 pairs of a literal key and a value.
 * Nothing is evaluated while nobody records.
 *
 * Every name that ends with '_' is private.
 *
 * SPDX-License-Identifier: Apache-2.0
 */
#ifndef TRACEFERRY_H
#define TRACEFERRY_H

#define TRACEFERRY_BEGIN(...) TRACEFERRY_MARK_("begin", __VA_ARGS__)
#define TRACEFERRY_END(...) TRACEFERRY_MARK_("end", __VA_ARGS__)
#define TRACEFERRY_INSTANT(...) TRACEFERRY_MARK_("instant", __VA_ARGS__)
#define TRACEFERRY_ASYNC_BEGIN(name, ...) TRACEFERRY_MARK_("async_begin", name, "id", __VA_ARGS__)
#define TRACEFERRY_ASYNC_END(name, ...) TRACEFERRY_MARK_("async_end", name, "id", __VA_ARGS__)
#define TRACEFERRY_COUNTER(name, value) TRACEFERRY_MARK_("counter", name, "value", (value)*1)
#define TRACEFERRY_TRIGGER(name) TRACEFERRY_MARK_("trigger", name)

#if defined(TRACEFERRY_DISABLE) || !defined(__linux__) || !defined(__GNUC__)

#define TRACEFERRY_ENABLED() 0
#define TRACEFERRY_SCOPE(...) TRACEFERRY_MARK_("", __VA_ARGS__)
/* The arguments count as used. */
#define TRACEFERRY_MARK_(kind, ...)                                       \
	do {                                                              \
		if (0) {                                                  \
			(void)(TRACEFERRY_FIRST_(__VA_ARGS__, ~));        \
			TRACEFERRY_EACH_(TRACEFERRY_IGNORE_, __VA_ARGS__) \
		}                                                         \
	} while (0)
#define TRACEFERRY_IGNORE_(n, key, value) (void)(value);

#else

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#include <type_traits>
#endif

/* Users' own choice of warnings does not apply to what follows. */
#pragma GCC system_header

/* A marker is a no-op, with a note in the format of <sys/sdt.h> that says where its operands are:
 *
 *   name  value...  keys  types
 *
 * Each key ends with a tab. `types` has three bits for the version of this format, and then three
 * for each value.
 */
enum {
	TRACEFERRY_VERSION_ = 1,
	TRACEFERRY_SIGNED_ = 1,
	TRACEFERRY_UNSIGNED_,
	TRACEFERRY_REAL_,
	TRACEFERRY_STRING_,
	TRACEFERRY_BOOL_,
	TRACEFERRY_POINTER_,
	/* The kernel drops an event that is larger than a page, so the name and each value get an
	 * equal share of this many bytes. */
	TRACEFERRY_TEXT_BUDGET_ = 2048
};

#define TRACEFERRY_INLINE_ static __inline__ __attribute__((__always_inline__, __unused__))

#if __SIZEOF_POINTER__ == 8
#define TRACEFERRY_WORD_ "8"
#define TRACEFERRY_OPERAND_ "r"
#else /* a value would take two registers */
#define TRACEFERRY_WORD_ "4"
#define TRACEFERRY_OPERAND_ "m"
#endif

/* The kernel cannot probe Thumb code, so there the no-op is in a few instructions of Arm code. */
#if defined(__thumb2__)
#define TRACEFERRY_SITE_ \
	".balign 4\n bx pc\n nop\n .arm\n 990: nop\n add ip, pc, #1\n bx ip\n .thumb\n"
#define TRACEFERRY_CLOBBERS_ "memory", "ip"
#elif defined(__s390__)
#define TRACEFERRY_SITE_ "990: nop 0\n"
#define TRACEFERRY_CLOBBERS_ "memory"
#else
#define TRACEFERRY_SITE_ "990: nop\n"
#define TRACEFERRY_CLOBBERS_ "memory"
#endif

#if defined(__aarch64__) || defined(__powerpc64__)
#define TRACEFERRY_PAGE_ "65536"
#else
#define TRACEFERRY_PAGE_ "4096"
#endif

/* The kernel raises the semaphore while a marker is probed. Each binary has one. It starts a page,
 * because in a page that it shares with the segment before, as under lld, the kernel would miss it.
 */
__asm__(".ifndef traceferry_semaphore_\n"
	".pushsection .probes, \"awG\", %progbits, traceferry_semaphore_, comdat\n"
	".weak traceferry_semaphore_\n .hidden traceferry_semaphore_\n"
	".balign " TRACEFERRY_PAGE_ "\n traceferry_semaphore_: .2byte 0\n"
	".popsection\n .endif\n"
	".ifndef _.stapsdt.base\n"
	".pushsection .stapsdt.base, \"aG\", %progbits, .stapsdt.base, comdat\n"
	".weak _.stapsdt.base\n .hidden _.stapsdt.base\n _.stapsdt.base: .space 1\n"
	".popsection\n .endif\n");

#ifdef __cplusplus
extern "C" {
#endif
extern volatile unsigned short traceferry_semaphore_ __attribute__((__visibility__("hidden")));
#ifdef __cplusplus
}
#endif

#define TRACEFERRY_ENABLED() __builtin_expect(traceferry_semaphore_ != 0, 0)

#define TRACEFERRY_NOTE_(kind, operands)                                               \
	TRACEFERRY_SITE_                                                               \
	".pushsection .note.stapsdt, \"?\", %%note\n .balign 4\n"                      \
	".4byte 8, 992f - 991f, 3\n .asciz \"stapsdt\"\n"                              \
	"991: ." TRACEFERRY_WORD_ "byte 990b, _.stapsdt.base, traceferry_semaphore_\n" \
	".asciz \"traceferry\", \"" kind "\", \"" TRACEFERRY_WORD_ "@%[name]" operands \
	" 4@%[types]\"\n"                                                              \
	"992: .balign 4\n .popsection"

/* The string, or its last `limit` bytes if it is longer. */
TRACEFERRY_INLINE_ const char *traceferry_fit_(const char *text, size_t limit)
{
	size_t size = text ? __builtin_strlen(text) : 0;
	return size > limit ? text + (size - limit) : text;
}

TRACEFERRY_INLINE_ uint64_t traceferry_string_(const char *text, size_t limit)
{
	return (uintptr_t)traceferry_fit_(text, limit);
}

TRACEFERRY_INLINE_ uint64_t traceferry_real_(double value, size_t limit)
{
	uint64_t bits;
	__builtin_memcpy(&bits, &value, sizeof(bits));
	return (void)limit, bits;
}

TRACEFERRY_INLINE_ uint64_t traceferry_signed_(int64_t value, size_t limit)
{
	return (void)limit, (uint64_t)value;
}

TRACEFERRY_INLINE_ uint64_t traceferry_unsigned_(uint64_t value, size_t limit)
{
	return (void)limit, value;
}

TRACEFERRY_INLINE_ uint64_t traceferry_pointer_(const volatile void *value, size_t limit)
{
	return (void)limit, (uintptr_t)value;
}

#ifdef __cplusplus

/* Each kind of value has its type's number, and the function that makes an operand of it. */
template <class T, class = void> struct traceferry_kind_ {
	static_assert(sizeof(T) == 0,
		      "a value must be a number, an enum, a pointer, a C string, or "
		      "an object that has c_str()");
};

#define TRACEFERRY_KIND_(condition, number, operand)                             \
	template <class T>                                                       \
	struct traceferry_kind_<T, typename std::enable_if<(condition)>::type> { \
		enum {                                                           \
			type = (number)                                          \
		};                                                               \
		static uint64_t convert(const T &value, size_t limit)            \
		{                                                                \
			return operand;                                          \
		}                                                                \
	};

template <class T, bool = std::is_enum<T>::value> struct traceferry_is_signed_ : std::is_signed<T> {
};
template <class T>
struct traceferry_is_signed_<T, true> : std::is_signed<typename std::underlying_type<T>::type> {
};

TRACEFERRY_KIND_(std::is_integral<T>::value || std::is_enum<T>::value,
		 (std::is_same<T, bool>::value	    ? TRACEFERRY_BOOL_
		  : traceferry_is_signed_<T>::value ? TRACEFERRY_SIGNED_
						    : TRACEFERRY_UNSIGNED_),
		 traceferry_unsigned_(static_cast<uint64_t>(value), limit))
TRACEFERRY_KIND_(std::is_floating_point<T>::value, TRACEFERRY_REAL_,
		 traceferry_real_(static_cast<double>(value), limit))
TRACEFERRY_KIND_((!std::is_class<T>::value && std::is_convertible<T, const char *>::value),
		 TRACEFERRY_STRING_, traceferry_string_(value, limit))
TRACEFERRY_KIND_((std::is_pointer<T>::value && !std::is_convertible<T, const char *>::value),
		 TRACEFERRY_POINTER_,
		 traceferry_unsigned_(reinterpret_cast<uintptr_t>(value), limit))
TRACEFERRY_KIND_((std::is_same<decltype(std::declval<const T &>().c_str()), const char *>::value),
		 TRACEFERRY_STRING_, traceferry_string_(value.c_str(), limit))

/* A reference keeps a temporary string alive until the marker has been passed. */
#define TRACEFERRY_KIND_OF_(n) \
	traceferry_kind_<typename std::decay<decltype(traceferry_held_##n)>::type>
#define TRACEFERRY_TYPE_(n, value) static_cast<int>(TRACEFERRY_KIND_OF_(n)::type)
#define TRACEFERRY_HOLD_(n, value) const auto &traceferry_held_##n = (value);
#define TRACEFERRY_CONVERT_(n, value) \
	TRACEFERRY_KIND_OF_(n)::convert(traceferry_held_##n, traceferry_limit_)

#else

/* clang-format off */
#define TRACEFERRY_CHOOSE_(value, signed_, unsigned_, real, string, bool_, pointer) \
	__extension__ _Generic((value), _Bool: bool_, char *: string, const char *: string, \
		float: real, double: real, long double: real, \
		unsigned: unsigned_, unsigned long: unsigned_, unsigned long long: unsigned_, \
		default: __builtin_choose_expr(__builtin_classify_type(1 ? (value) : 0) == 5, \
					       pointer, signed_))
/* clang-format on */
#define TRACEFERRY_TYPE_(n, value)                                                            \
	TRACEFERRY_CHOOSE_(value, TRACEFERRY_SIGNED_, TRACEFERRY_UNSIGNED_, TRACEFERRY_REAL_, \
			   TRACEFERRY_STRING_, TRACEFERRY_BOOL_, TRACEFERRY_POINTER_)
#define TRACEFERRY_HOLD_(n, value)
#define TRACEFERRY_CONVERT_(n, value)                                                         \
	TRACEFERRY_CHOOSE_(value, traceferry_signed_, traceferry_unsigned_, traceferry_real_, \
			   traceferry_string_, traceferry_unsigned_, traceferry_pointer_)     \
	(value, traceferry_limit_)

#endif

/* What each pair of a key and a value adds to the parts of a marker. */
#define TRACEFERRY_ONE_(n, key, value) +1
#define TRACEFERRY_KEY_(n, key, value) key "\t"
#define TRACEFERRY_TEMPLATE_(n, key, value) " -8@%[operand" #n "]"
#define TRACEFERRY_BITS_(n, key, value) | TRACEFERRY_TYPE_(n, value) << 3 * n
#define TRACEFERRY_INPUT_(n, key, value) , [operand##n] TRACEFERRY_OPERAND_(traceferry_value_##n)
#define TRACEFERRY_EVALUATE_(n, key, value) \
	TRACEFERRY_HOLD_(n, value) uint64_t traceferry_value_##n = TRACEFERRY_CONVERT_(n, value);

/* Evaluates the arguments and passes a marker. `result` is put before the name's address: it is
 * either an assignment's left side or a cast to void. */
#define TRACEFERRY_PASS_(kind, result, ...)                                                       \
	{                                                                                         \
		const size_t traceferry_limit_ =                                                  \
			TRACEFERRY_TEXT_BUDGET_ /                                                 \
			(1 TRACEFERRY_EACH_(TRACEFERRY_ONE_, __VA_ARGS__));                       \
		const char *traceferry_keys_ = "" TRACEFERRY_EACH_(TRACEFERRY_KEY_, __VA_ARGS__); \
		TRACEFERRY_HOLD_(0, TRACEFERRY_FIRST_(__VA_ARGS__, ~))                            \
		uintptr_t traceferry_name_ = TRACEFERRY_NAME_(TRACEFERRY_FIRST_(__VA_ARGS__, ~)); \
		TRACEFERRY_EACH_(TRACEFERRY_EVALUATE_, __VA_ARGS__)                               \
		__asm__ __volatile__(                                                             \
			TRACEFERRY_NOTE_(kind, TRACEFERRY_EACH_(TRACEFERRY_TEMPLATE_,             \
								__VA_ARGS__) " " TRACEFERRY_WORD_ \
									     "@%[keys]")          \
			:                                                                         \
			: [name] TRACEFERRY_OPERAND_(traceferry_name_),                           \
			  [keys] TRACEFERRY_OPERAND_(traceferry_keys_),                           \
			  [types] "n"(TRACEFERRY_VERSION_ TRACEFERRY_EACH_(                       \
				  TRACEFERRY_BITS_,                                               \
				  __VA_ARGS__))TRACEFERRY_EACH_(TRACEFERRY_INPUT_, __VA_ARGS__)   \
			: TRACEFERRY_CLOBBERS_);                                                  \
		result traceferry_name_;                                                          \
	}

#ifdef __cplusplus
template <class T> inline uintptr_t traceferry_name_of_(const T &name, size_t limit)
{
	typedef traceferry_kind_<typename std::decay<const T>::type> kind;
	static_assert(static_cast<int>(kind::type) == TRACEFERRY_STRING_,
		      "a name must be a string");
	return static_cast<uintptr_t>(kind::convert(name, limit));
}
#define TRACEFERRY_NAME_(name) traceferry_name_of_(traceferry_held_0, traceferry_limit_)
#else
#define TRACEFERRY_NAME_(name) (uintptr_t) traceferry_fit_(name, traceferry_limit_)
#endif

#define TRACEFERRY_MARK_(kind, ...)                                 \
	do {                                                        \
		if (TRACEFERRY_ENABLED())                           \
			TRACEFERRY_PASS_(kind, (void), __VA_ARGS__) \
	} while (0)

/* `*scope` is the address of the name, by which the two ends are paired, or 0 if the scope began
 * while nobody recorded. */
TRACEFERRY_INLINE_ void traceferry_end_scope_(const uintptr_t *scope)
{
	if (__builtin_expect(*scope != 0, 0)) {
		uintptr_t traceferry_name_ = *scope;
		__asm__ __volatile__(
			TRACEFERRY_NOTE_("scope_end", "")
			:
			: [name] TRACEFERRY_OPERAND_(traceferry_name_), [types] "n"(
										TRACEFERRY_VERSION_)
			: TRACEFERRY_CLOBBERS_);
	}
}

#define TRACEFERRY_SCOPE(...) \
	TRACEFERRY_SCOPE_(TRACEFERRY_JOIN_(traceferry_scope_, __COUNTER__), __VA_ARGS__)
#define TRACEFERRY_SCOPE_(scope, ...)                                                             \
	__attribute__((__cleanup__(traceferry_end_scope_), __unused__)) uintptr_t scope =         \
		__extension__({                                                                   \
			uintptr_t traceferry_begun_ = 0;                                          \
			if (TRACEFERRY_ENABLED())                                                 \
				TRACEFERRY_PASS_("scope_begin", traceferry_begun_ =, __VA_ARGS__) \
			traceferry_begun_;                                                        \
		})

#endif

/* Applies a macro to each pair after the name, with the pair's number. A key without a value, or
 * too many pairs, gives an error that names TRACEFERRY_NEEDS_PAIRS_OF_KEY_AND_VALUE. */
/* clang-format off */
#define TRACEFERRY_FIRST_(first, ...) first
#define TRACEFERRY_JOIN_(a, b) TRACEFERRY_PASTE_(a, b)
#define TRACEFERRY_PASTE_(a, b) a##b
#define TRACEFERRY_EACH_(m, ...) \
	TRACEFERRY_JOIN_(TRACEFERRY_, TRACEFERRY_PICK_(__VA_ARGS__, X_, X_, X_, 9_, X_, 8_, X_, 7_, \
		X_, 6_, X_, 5_, X_, 4_, X_, 3_, X_, 2_, X_, 1_, X_, 0_, ~))(m, __VA_ARGS__)
#define TRACEFERRY_PICK_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, n_, ...) n_
#define TRACEFERRY_X_(...) TRACEFERRY_NEEDS_PAIRS_OF_KEY_AND_VALUE
#define TRACEFERRY_0_(m, _)
#define TRACEFERRY_1_(m, _, a, A) m(1, a, A)
#define TRACEFERRY_2_(m, _, a, A, b, B) m(1, a, A) m(2, b, B)
#define TRACEFERRY_3_(m, _, a, A, b, B, c, C) m(1, a, A) m(2, b, B) m(3, c, C)
#define TRACEFERRY_4_(m, _, a, A, b, B, c, C, d, D) m(1, a, A) m(2, b, B) m(3, c, C) m(4, d, D)
#define TRACEFERRY_5_(m, _, a, A, b, B, c, C, d, D, e, E) \
	TRACEFERRY_4_(m, _, a, A, b, B, c, C, d, D) m(5, e, E)
#define TRACEFERRY_6_(m, _, a, A, b, B, c, C, d, D, e, E, f, F) \
	TRACEFERRY_5_(m, _, a, A, b, B, c, C, d, D, e, E) m(6, f, F)
#define TRACEFERRY_7_(m, _, a, A, b, B, c, C, d, D, e, E, f, F, g, G) \
	TRACEFERRY_6_(m, _, a, A, b, B, c, C, d, D, e, E, f, F) m(7, g, G)
#define TRACEFERRY_8_(m, _, a, A, b, B, c, C, d, D, e, E, f, F, g, G, h, H) \
	TRACEFERRY_7_(m, _, a, A, b, B, c, C, d, D, e, E, f, F, g, G) m(8, h, H)
#define TRACEFERRY_9_(m, _, a, A, b, B, c, C, d, D, e, E, f, F, g, G, h, H, i, I) \
	TRACEFERRY_8_(m, _, a, A, b, B, c, C, d, D, e, E, f, F, g, G, h, H) m(9, i, I)
/* clang-format on */

#endif
