sources += files(
  'binary_path.c',
  'binary_symbols.c',
  'btf.c',
  'build_id.c',
  'debug_file.c',
  'dependencies.c',
  'elf_dynamic.c',
  'elf_file.c',
  'frame_table.c',
  'go_symbols.c',
  'go_table.c',
  'kallsyms.c',
  'kallsyms_saved.c',
  'loaded_objects.c',
  'mappings.c',
  'mini_debug_info.c',
  'rust_names.c',
  'symbol_names.c',
  'symbol_table.c',
  'type.c',
)

if libdw.found()
  sources += files(
    'debug_info.c',
    'debug_sites.c',
    'dwarf_types.c',
    'libdw.c',
    'source_lines.c',
  )
else
  sources += files('dwarf_absent.c')
endif
