sources += files(
  'disk_reserve.c',
  'output.c',
  'quota.c',
  'rotation.c',
  'trace_folder.c',
)
