sources += files(
  'permission.c',
  'process_events.c',
  'ring.c',
)
