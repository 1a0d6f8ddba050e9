sources += files(
  'csv.c',
  'info.c',
  'lines.c',
  'summary_json.c',
  'summary_text.c',
)
