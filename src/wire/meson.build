sources += files(
  'buffer_sink.c',
  'deflate_sink.c',
  'message.c',
  'reader.c',
  'schema.c',
  'text_format.c',
  'text_lexer.c',
  'text_writer.c',
  'track_writer.c',
  'varint.c',
  'writer.c',
)

sources += files(zlib.found() ? 'deflate_zlib.c' : 'deflate_absent.c')
if has_inspect
  sources += files(zlib.found() ? 'unpack/zlib.c' : 'unpack/zlib_absent.c')
  sources += files(zstd.found() ? 'unpack/zstd.c' : 'unpack/zstd_absent.c')
endif
