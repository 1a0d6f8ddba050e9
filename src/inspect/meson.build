sources += files(
  'lines.c',
  'summary_json.c',
  'summary_text.c',
)
