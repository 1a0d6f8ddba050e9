sources += files(
  'annotations.c',
  'header_slices.c',
  'libraries.c',
  'probe_events.c',
  'slice_stacks.c',
  'timeline.c',
  'track_mapping.c',
)
