sources += files(
  'config_file.c',
  'name_pattern.c',
  'options.c',
  'priority_boost.c',
  'trace_config.c',
  'trigger_rule.c',
  'unhonoured.c',
)
