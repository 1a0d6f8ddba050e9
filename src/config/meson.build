sources += files(
  'config_file.c',
  'name_pattern.c',
  'options.c',
  'trace_config.c',
  'trigger_rule.c',
  'unhonoured.c',
)
