sources += files(
  'counters.c',
  'filter.c',
  'histogram.c',
  'kernel_slices.c',
  'process_table.c',
  'schedule.c',
  'summary.c',
  'visibility.c',
)
