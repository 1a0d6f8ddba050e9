sources += files(
  'capabilities.c',
  'daemon.c',
  'helper.c',
  'sockets.c',
  'standing_process.c',
)
