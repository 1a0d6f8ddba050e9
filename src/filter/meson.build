sources += files('bytecode.c', 'redaction.c', 'trace_filter.c')
sources += files(pcre2.found() ? 'pattern.c' : 'pattern_absent.c')
