sources += files(
  'counters.c',
  'filter.c',
  'histogram.c',
  'kernel_slices.c',
  'process_table.c',
  'profiles.c',
  'schedule.c',
  'summary.c',
  'visibility.c',
)
