sources += files(
  'elf_file.c',
  'kallsyms.c',
  'loaded_objects.c',
  'mappings.c',
  'symbol_table.c',
)
