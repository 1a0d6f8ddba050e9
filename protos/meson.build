protoc = find_program('protoc-c', 'protoc', native: true)
generate = [python, '-B', files('../tools/codegen/generate_tables.py')]
generator_parts = files('../tools/codegen/schema.py')
generator_env = {'PYTHONPATH': meson.project_source_root() / 'tools'}

generated_sources = []
generated_headers = []

foreach name : ['data_source', 'ipc', 'options', 'producer_port', 'standing', 'trace_config']
  pair = custom_target(
    input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
  )
  generated_sources += custom_target(
    input: pair[0],
    output: name + '.packed.c',
    command: [python, '-B', files('../tools/codegen/pack_fields.py'), '@INPUT@', '@OUTPUT@'],
  )
  generated_headers += pair[1]
endforeach

# protoc reads the .proto files, and the generator takes its descriptors.
descriptors = {}
foreach name, inputs : {
  'numbered': [
    'account.proto',
    'armed_boot.proto',
    'consumer_port.proto',
    'data_source.proto',
    'device.proto',
    'folder_state.proto',
    'identity.proto',
    'journal.proto',
    'options.proto',
    'producer_port.proto',
    'recorder_port.proto',
    'relay_port.proto',
    'service_packets.proto',
    'stacks.proto',
    'trace.proto',
    'trace_config.proto',
  ],
  'in_text': ['data_source.proto', 'options.proto', 'standing.proto', 'trace_config.proto'],
}
  descriptors += {
    name: custom_target(
      input: inputs,
      output: name + '.descriptors',
      command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '-o', '@OUTPUT@', '@INPUT@'],
    ),
  }
endforeach

foreach output, job : {
  'trace_numbers.h': ['numbers', descriptors['numbered']],
  'schema_tables.inc': ['schema', [descriptors['in_text'], 'config_fields.tsv']],
  'known_events.inc': ['events', 'ftrace_events.tsv'],
  'counters.inc': ['counters', 'counters.tsv'],
}
  generated_headers += custom_target(
    input: job[1],
    output: output,
    command: [generate, job[0], '@OUTPUT@', '@INPUT@'],
    depend_files: generator_parts,
    env: generator_env,
  )
endforeach

# What other programs decode our traces with.
consumer_parts = files(
  'trace.proto',
  'device.proto',
  'identity.proto',
  'account.proto',
  'service_packets.proto',
  'stacks.proto',
)
custom_target(
  input: [descriptors['in_text'], 'config_fields.tsv', 'ftrace_events.tsv', consumer_parts],
  output: 'traceferry.proto',
  command: [python, '-B', files('../tools/codegen/generate_proto.py'), '@OUTPUT@', '@INPUT@'],
  depend_files: generator_parts,
  env: generator_env,
  install: true,
  install_dir: get_option('datadir') / 'traceferry',
  install_tag: 'devel',
)

# The system calls of other machines are for the commands that read traces, and for a 32-bit build,
# which may run on a 64-bit kernel.
needs_others = has['convert'] or cc.sizeof('long') == 4
other_machines = needs_others ? files('syscalls.tsv') : '-'
generated_headers += custom_target(
  output: 'syscalls.inc',
  command: [generate, 'syscalls', '@OUTPUT@', other_machines, cc.cmd_array(), get_option('c_args')],
  depend_files: generator_parts,
  env: generator_env,
)

constants = {
  'TRACEFERRY_VERSION': '"@0@"'.format(meson.project_version()),
  'TABLES_ARE_DEFLATED': zlib.found().to_int(),
}
foreach part, is_there : has
  constants += {'HAS_' + part.to_upper(): is_there.to_int()}
endforeach
configure_file(output: 'version.h', configuration: constants)

protos = declare_dependency(
  sources: generated_headers,
  include_directories: '.',
  dependencies: protobuf_c,
)
