sources += files(
  'buffer_sink.c',
  'compression.c',
  'message.c',
  'reader.c',
  'schema.c',
  'task_uuids.c',
  'text_format.c',
  'text_lexer.c',
  'text_writer.c',
  'track_writer.c',
  'varint.c',
  'writer.c',
)

sources += files(zlib.found() ? 'deflate_zlib.c' : 'deflate_absent.c')
sources += files(zstd.found() ? 'zstd_library.c' : 'zstd_library_absent.c')
if has['inspect']
  sources += files(zlib.found() ? 'unpack/zlib.c' : 'unpack/zlib_absent.c')
endif
