sources += files(
  'binary_path.c',
  'debug_file.c',
  'elf_file.c',
  'kallsyms.c',
  'loaded_objects.c',
  'mappings.c',
  'symbol_names.c',
  'symbol_table.c',
)

if libdw.found()
  sources += files(
    'debug_info.c',
    'debug_sites.c',
    'libdw.c',
  )
else
  sources += files('dwarf_absent.c')
endif
