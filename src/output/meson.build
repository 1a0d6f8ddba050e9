sources += files(
  'disk_reserve.c',
  'output.c',
  'output_chain.c',
  'quota.c',
  'rotation.c',
  'sync_rename.c',
  'trace_folder.c',
)
