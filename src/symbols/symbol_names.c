#include "symbols/symbol_names.h"

#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/library.h"
#include "base/text.h"
#include "symbols/rust_names.h"

bool symbol_pattern_is_glob(const char *pattern)
{
	const char *receiver = strstr(pattern, ".(");
	if (receiver)
		return strcspn(pattern, "*?") < (size_t)(receiver - pattern) ||
		       strpbrk(strchrnul(receiver, ')'), "*?");
	return strpbrk(pattern, "*?[") && !strchr(pattern, '(');
}

static char *demangle_cxx(const char *name)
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

char *symbol_title(const char *name)
{
	char *title = rust_demangle(name);
	return title ? title : demangle_cxx(name);
}

// Reduces "int ns::f<char>(long)" to "ns::f", or with templates to "ns::f<char>".
static char *qualified_name(const char *title, bool with_templates)
{
	char *name = xstrdup(title), *out = name;
	int depth = 0; // of brackets of any kind
	for (const char *at = title; *at; at++) {
		// The signature starts here, unless it is that of a function around a lambda.
		if (!depth && *at == '(' && !text_after(at, "(anonymous") && !strstr(at, "::{") &&
		    !strstr(at, ")::"))
			break;
		// An operator's symbols are no brackets, and only its signature follows them.
		const char *symbols = depth ? NULL : text_after(at, "operator");
		if (symbols && (at == title || strchr(": ", at[-1])) &&
		    !strspn(symbols, TEXT_IDENTIFIER)) {
			size_t size = text_after(symbols, "()") ? 2 : strcspn(symbols, "(");
			out = mempcpy(out, at, strlen("operator") + size);
			break;
		}
		if (strchr("<[({", *at))
			depth++;
		// What came before a blank was the return type. A scope that was left out whole,
		// such as an anonymous namespace, leaves no colons behind.
		bool is_spare_colon = *at == ':' && (out == name ||
						     (out - name > 1 && !memcmp(out - 2, "::", 2)));
		if (*at == ' ' && !depth && !text_after(at, " const::"))
			out = name;
		else if (*at == ' ' && !depth)
			at += strlen("const");
		else if ((!depth || with_templates) && !is_spare_colon)
			*out++ = *at;
		if (depth && strchr(">])}", *at))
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
	AUTO_FREE char *title = demangle_cxx(mangled);
	// The compiler's helpers for a function, as in "transaction clone for f()", never match.
	if (strstr(title, " for ") || strstr(title, "thunk to "))
		return false;
	AUTO_FREE char *bare = qualified_name(title, false);
	AUTO_FREE char *full = qualified_name(title, true);
	const char *with_signature = strstr(title, full);
	return matches_any_tail(pattern, bare, is_glob) ||
	       matches_any_tail(pattern, full, is_glob) ||
	       (with_signature && matches_any_tail(pattern, with_signature, false));
}

// Leaves out what is between brackets of one kind. Changes the text, and returns it.
static char *without_brackets(char *text, char open, char close)
{
	char *out = text;
	int depth = 0;
	for (const char *at = text; *at; at++) {
		if (*at == open)
			depth++;
		else if (*at == close && depth)
			depth--;
		else if (!depth)
			*out++ = *at;
	}
	*out = '\0';
	return text;
}

static void remove_text(char *start, const char *end)
{
	memmove(start, end, strlen(end) + 1);
}

// "<a::T<u8> as b::Trait>::f", "<a::T>::f::<u8>" and "a::<impl b::Trait for T>::f" all become
// "a::T::f".
static char *short_rust_name(const char *title)
{
	char *name = xstrdup(title);
	char *impl = *name == '<' ? name : strstr(name, "<impl ");
	if (impl) {
		char *end = impl + 1, *type = *name == '<' ? impl + 1 : impl + strlen("<impl ");
		char *trait = NULL;
		for (int depth = 1; *end; end++) {
			depth += (*end == '<') - (*end == '>');
			if (!depth)
				break;
			if (depth == 1 && text_after(end, " as "))
				trait = end;
			if (depth == 1 && !trait && text_after(end, " for "))
				type = end + strlen(" for ");
		}
		remove_text(trait ? trait : end, end + (*end != '\0'));
		remove_text(impl, MIN(type, impl + strlen(impl)));
	}
	without_brackets(name, '<', '>');
	for (char *twice; (twice = strstr(name, "::::"));)
		remove_text(twice, twice + 2);
	if (text_ends_with(name, "::"))
		name[strlen(name) - 2] = '\0';
	return name;
}

static bool matches_rust(const char *title, const char *pattern, bool is_glob)
{
	AUTO_FREE char *name = short_rust_name(title);
	AUTO_FREE char *wanted = short_rust_name(pattern);
	const char *trait = strstr(pattern, " as ");
	if (trait) { // two traits can give a type methods of one name
		AUTO_FREE char *path = xstrndup(trait + strlen(" as "), strcspn(trait + 4, "<>"));
		const char *own = strstr(title, " as ");
		if (!own || !strstr(own, path))
			return false;
	}
	return text_equal(title, pattern) || matches_any_tail(wanted, name, is_glob);
}

// A package is called by the last part of its path, without a version: "a/b/v2.F[int]" and
// "a/b%2ev2.F" both become "b.F".
static char *short_go_name(const char *symbol)
{
	char *name = without_brackets(xstrdup(symbol), '[', ']'), *slash = strrchr(name, '/');
	size_t digits = slash && slash[1] == 'v' ? strspn(slash + 2, TEXT_DIGITS) : 0;
	if (digits && slash[2 + digits] == '.') {
		remove_text(slash, slash + 2 + digits);
		slash = strrchr(name, '/');
	}
	if (slash)
		remove_text(name, slash + 1);
	char *escape = name + strcspn(name, "%.");
	remove_text(escape, strchrnul(escape, '.'));
	return name;
}

// "main.(*T).f" becomes "main.T.f". Changes the text, and returns it.
static char *without_pointer_receiver(char *name)
{
	char *open = strstr(name, ".("), *close = open ? strchr(open, ')') : NULL;
	if (close) {
		remove_text(close, close + 1);
		remove_text(open + 1, open + (open[2] == '*' ? 3 : 2));
	}
	return name;
}

static bool matches_go(const char *symbol, const char *pattern, bool is_glob)
{
	if (text_ends_with(symbol, GO_ASSEMBLY_SUFFIX))
		return false;
	AUTO_FREE char *wanted = without_pointer_receiver(xstrdup(pattern));
	AUTO_FREE char *name = without_pointer_receiver(
		strchr(pattern, '/') ? without_brackets(xstrdup(symbol), '[', ']')
				     : short_go_name(symbol));
	return is_glob ? fnmatch(wanted, name, 0) == 0 : text_equal(wanted, name);
}

char *symbol_short_name(const struct symbol *symbol)
{
	if (symbol->is_go)
		return short_go_name(symbol->name);
	AUTO_FREE char *rust = rust_demangle(symbol->name);
	if (rust)
		return short_rust_name(rust);
	AUTO_FREE char *bare = xstrndup(symbol->name, strcspn(symbol->name, "."));
	AUTO_FREE char *title = demangle_cxx(bare);
	return qualified_name(title, false);
}

bool symbol_matches(const struct symbol *symbol, const char *pattern)
{
	const char *name = symbol->name, *dot = strchr(name, '.');
	if (!symbol_is_code(symbol))
		return false;
	if (text_equal(name, pattern))
		return true;
	bool is_glob = symbol_pattern_is_glob(pattern);
	if (symbol->is_go)
		return matches_go(name, pattern, is_glob);
	AUTO_FREE char *rust =
		text_after(pattern, "_Z") || text_after(pattern, "_R") ? NULL : rust_demangle(name);
	if (rust)
		return matches_rust(rust, pattern, is_glob);
	// These are pieces of a function, or padding before it, and no call enters there.
	if ((dot && (strstr(dot, ".cold") || strstr(dot, ".part"))) || text_after(name, "__pfx_") ||
	    text_after(name, "__cfi_"))
		return false;
	// A clone has a suffix, as in "f.isra.0" or "f.constprop.1".
	AUTO_FREE char *without_suffix = dot ? xstrndup(name, (size_t)(dot - name)) : NULL;
	if (without_suffix)
		name = without_suffix;
	if (text_after(name, "_Z") && !text_after(pattern, "_Z"))
		return matches_cxx(name, pattern, is_glob);
	return is_glob ? fnmatch(pattern, name, 0) == 0 : text_equal(pattern, name);
}
