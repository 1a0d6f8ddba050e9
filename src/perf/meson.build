sources += files(
  'process_events.c',
  'symbol_changes.c',
)
