sources += files(
  'account.c',
  'checkpoint.c',
  'outcome.c',
  'packet_contents.c',
  'positions.c',
  'reported.c',
  'running.c',
  'service_counters.c',
  'stream.c',
  'stretches.c',
  'verdict.c',
)
