sources += files(
  'process_events.c',
)
