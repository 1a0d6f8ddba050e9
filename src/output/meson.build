sources += files(
  'crash_repair.c',
  'disk_reserve.c',
  'output.c',
  'output_chain.c',
  'output_queue.c',
  'quota.c',
  'rotation.c',
  'sync_rename.c',
  'trace_folder.c',
  'trace_writing.c',
)
