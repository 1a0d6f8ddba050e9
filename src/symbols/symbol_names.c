#include "symbols/symbol_names.h"

#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/library.h"
#include "base/text.h"

char *symbol_title(const char *name)
{
	static char *(*demangle)(const char *, char *, size_t *, int *);
	static bool has_tried;
	if (!text_after(name, "_Z"))
		return xstrdup(name);
	if (!has_tried) {
		// Without the library, `demangle` stays NULL and names stay mangled.
		library_load("libstdc++.so.6",
			     &(struct library_function){ "__cxa_demangle", &demangle }, 1);
		has_tried = true;
	}
	char *title = demangle ? demangle(name, NULL, NULL, &(int){ 0 }) : NULL;
	return title ? title : xstrdup(name);
}

// Reduces "int ns::f<char>(long)" to "ns::f", or with templates to "ns::f<char>".
static char *qualified_name(const char *title, bool with_templates)
{
	char *name = xstrdup(title), *out = name;
	int depth = 0; // of brackets of any kind
	for (const char *at = title; *at; at++) {
		if (!depth && *at == '(' && !text_after(at, "(anonymous"))
			break; // the signature starts here
		// An operator's symbols are no brackets, and only its signature follows them.
		const char *symbols = depth ? NULL : text_after(at, "operator");
		if (symbols) {
			size_t size = text_after(symbols, "()") ? 2 : strcspn(symbols, "(");
			out = mempcpy(out, at, strlen("operator") + size);
			break;
		}
		if (*at == '<' || *at == '[' || *at == '(')
			depth++;
		if (*at == ' ' && !depth)
			out = name; // what came before was the return type
		else if (!depth || with_templates)
			*out++ = *at;
		if (depth && (*at == '>' || *at == ']' || *at == ')'))
			depth--;
	}
	*out = '\0';
	return name;
}

char *symbol_plain_name(const char *title)
{
	AUTO_FREE char *name = qualified_name(title, false);
	const char *colon = strrchr(name, ':');
	const char *last = colon ? colon + 1 : name;
	return xstrndup(last, strcspn(last, "."));
}

// For the name "a::b::f", tries "a::b::f", "b::f" and "f".
static bool matches_any_tail(const char *pattern, const char *name, bool is_glob)
{
	for (const char *tail = name;; tail += strlen("::")) {
		if (is_glob ? fnmatch(pattern, tail, 0) == 0 : text_equal(pattern, tail))
			return true;
		if (!(tail = strstr(tail, "::")))
			return false;
	}
}

static bool matches_cxx(const char *mangled, const char *pattern, bool is_glob)
{
	// Demangling is slow, and a mangled name has each of its identifiers spelt out.
	AUTO_FREE char *plain = symbol_plain_name(pattern);
	if (!is_glob && text_only_has(plain, TEXT_IDENTIFIER) && !strstr(mangled, plain))
		return false;
	AUTO_FREE char *title = symbol_title(mangled);
	// The compiler's helpers for a function, as in "transaction clone for f()", are not it.
	if (strstr(title, " for ") || strstr(title, "thunk to "))
		return false;
	AUTO_FREE char *bare = qualified_name(title, false);
	AUTO_FREE char *full = qualified_name(title, true);
	const char *with_signature = strstr(title, full);
	return matches_any_tail(pattern, bare, is_glob) ||
	       matches_any_tail(pattern, full, is_glob) ||
	       (with_signature && matches_any_tail(pattern, with_signature, false));
}

bool symbol_matches(const struct symbol *symbol, const char *pattern)
{
	const char *name = symbol->name, *dot = strchr(name, '.');
	if (!symbol_is_code(symbol))
		return false;
	if (text_equal(name, pattern))
		return true;
	// These are pieces of a function, or padding before it, and no call enters there.
	if ((dot && (strstr(dot, ".cold") || strstr(dot, ".part"))) || text_after(name, "__pfx_") ||
	    text_after(name, "__cfi_"))
		return false;
	bool is_glob = symbol_pattern_is_glob(pattern);
	// A clone has a suffix, as in "f.isra.0" or "f.constprop.1".
	AUTO_FREE char *without_suffix = dot ? xstrndup(name, (size_t)(dot - name)) : NULL;
	if (without_suffix)
		name = without_suffix;
	if (text_after(name, "_Z") && !text_after(pattern, "_Z"))
		return matches_cxx(name, pattern, is_glob);
	return is_glob ? fnmatch(pattern, name, 0) == 0 : text_equal(pattern, name);
}
