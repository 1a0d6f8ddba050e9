// Demangles Rust's symbols, in the legacy mangling (_ZN...17h...E) and in v0 (_R...).
#pragma once

// The path without hashes, such as "depot::weigh" or "<depot::Crate as core::fmt::Debug>::fmt", for
// the caller to free. In v0, generic arguments are left out. NULL if this is no symbol of Rust's.
// Any text is safe input.
char *rust_demangle(const char *symbol);
