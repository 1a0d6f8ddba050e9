sources += files(
  'filter.c',
  'histogram.c',
  'kernel_slices.c',
  'schedule.c',
  'summary.c',
  'visibility.c',
)
