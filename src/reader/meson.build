sources += files(
  'bundles.c',
  'conversion.c',
  'decoder.c',
  'decoder_state.c',
  'perfetto_file.c',
  'reader.c',
  'slices.c',
  'sorter.c',
  'threads.c',
  'track_events.c',
  'types.c',
  'values.c',
)
