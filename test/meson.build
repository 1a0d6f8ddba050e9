cmocka = dependency('cmocka', required: get_option('tests'))
traceevent = dependency('libtraceevent', required: get_option('tests'), include_type: 'system')

if cmocka.found()
  foreach name, link_args : {
    'base': [],
    'clock_step': [],
    'field_types': [],
    'kallsyms': [],
    'name_pattern': [],
    'page': [],
    'page_reader': ['-Wl,--wrap=readv'],
    'text_format': [],
    'trace_buffer': [],
    'translator': [],
    'varint': [],
    'worker': [],
  }
    program = executable(
      'test_' + name,
      'unit' / 'test_' + name + '.c',
      dependencies: [core, cmocka],
      link_args: link_args,
      build_by_default: get_option('tests').enabled(),
    )
    test(name, program, protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'})
  endforeach
endif

foreach name : ['exits', 'x86_sizes']
  executable(
    name,
    'judges' / name + '.c',
    dependencies: core,
    build_by_default: get_option('tests').enabled(),
  )
endforeach

if traceevent.found()
  executable(
    'traceevent_dump',
    'judges/traceevent_dump.c',
    dependencies: traceevent,
    build_by_default: get_option('tests').enabled(),
  )
endif

subdir('fuzz')
