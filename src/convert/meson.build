sources += files('inputs.c')
if not has['convert']
  sources += files('formats_absent.c')
  subdir_done()
endif

sources += files(
  'capture.c',
  'kernel_buffer.c',
  'symbolize.c',
  'system_packets.c',
  'ctf/boots.c',
  'ctf/encoding.c',
  'ctf/export.c',
  'ctf/folder.c',
  'ctf/lttng.c',
  'ctf/metadata.c',
  'ctf/out_stream.c',
  'dat/cursor.c',
  'dat/dat_file.c',
  'dat/open.c',
  'dat/times.c',
  'dat/trace_dat.c',
  'dat/version_6.c',
  'dat/version_7.c',
)

if babeltrace.found()
  sources += files(
    'ctf/arguments.c',
    'ctf/babeltrace.c',
    'ctf/field_text.c',
    'ctf/import.c',
    'ctf/integrity.c',
    'ctf/mapper.c',
    'ctf/mapper_functions.c',
    'ctf/mapper_kernel.c',
    'ctf/mapper_libraries.c',
    'ctf/mapper_message.c',
    'ctf/mapper_state.c',
    'ctf/salvage.c',
    'ctf/streams.c',
    'ctf/watchdog.c',
  )
else
  sources += files('ctf/import_absent.c')
endif
