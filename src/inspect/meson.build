sources += files(
  'csv.c',
  'figures.c',
  'info.c',
  'lines.c',
  'profile_text.c',
  'summary_json.c',
  'summary_text.c',
)
