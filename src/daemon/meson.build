sources += files(
  'capabilities.c',
  'daemon.c',
  'helper.c',
  'oneshot_process.c',
  'producer_process.c',
  'readiness.c',
  'service_process.c',
  'sockets.c',
  'standing_config.c',
  'standing_process.c',
  'systemd_watchdog.c',
)
