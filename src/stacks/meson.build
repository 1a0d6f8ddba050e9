sources += files(
  'code_files.c',
  'jit_names.c',
  'processes.c',
  'rule.c',
  'sample_writer.c',
  'unwinder.c',
  'waits.c',
)
sources += files(libunwind.found() ? 'library_rules.c' : 'library_rules_absent.c')
