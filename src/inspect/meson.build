sources += files(
  'changes_output.c',
  'colour.c',
  'explanation_json.c',
  'explanation_text.c',
  'explanation_words.c',
  'field_names.c',
  'figures.c',
  'info.c',
  'lines.c',
  'live_view.c',
  'print_expression.c',
  'printer.c',
  'profile_text.c',
  'summary_json.c',
  'summary_text.c',
  'system_names.c',
)
if has['convert']
  sources += files('csv.c')
endif
