cli_sources = files(
  'ask.c',
  'check.c',
  'check_config.c',
  'cli.c',
  'control.c',
  'list.c',
  'main.c',
  'probe.c',
  'probe_listings.c',
  'probe_target.c',
  'producer.c',
  'record.c',
  'record_config.c',
  'record_timeline.c',
  'service.c',
  'snapshot.c',
  'status.c',
  'table.c',
  'trigger.c',
)

if has_convert
  cli_sources += files('convert.c', 'dump.c', 'info.c', 'inspect.c', 'report.c')
else
  cli_sources += files('inspect_absent.c')
endif
