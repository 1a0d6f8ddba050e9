cli_sources = files(
  'ask.c',
  'check.c',
  'check_config.c',
  'cli.c',
  'control.c',
  'list.c',
  'main.c',
  'perfetto/config.c',
  'perfetto/options.c',
  'perfetto/perfetto.c',
  'perfetto/query.c',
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

if has['inspect']
  cli_sources += files('diff.c', 'dump.c', 'explain.c', 'info.c', 'inspect.c', 'report.c', 'watch.c')
endif
if has['convert']
  cli_sources += files('convert.c')
endif
