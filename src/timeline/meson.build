sources += files(
  'annotations.c',
  'libraries.c',
  'timeline.c',
  'track_mapping.c',
)
