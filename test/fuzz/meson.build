# Each target, and the functions whose calls it takes over.
fuzz_targets = {
  'calls': ['session_file_open'],
  'chunks': [],
  'configs': [],
  'definitions': ['target_open'],
  'device': [],
  'elf': [],
  'formats': [],
  'pages': [],
  'replies': [],
}
if has['convert']
  fuzz_targets += {'trace': [], 'trace_dat': []}
endif

# tools/fuzz sets this flag. In any other build, a target replays the files that it is given.
is_fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')

fuzz_support = static_library(
  'fuzz_support',
  'support/translation.c',
  'support/wires.c',
  dependencies: common,
  build_by_default: false,
)
fuzz_entry = static_library(
  'fuzz_entry',
  'support/fuzz.c',
  is_fuzzing ? [] : 'support/replay.c',
  dependencies: common,
  build_by_default: false,
)

foreach name, wrapped : fuzz_targets
  link_args = is_fuzzing ? ['-fsanitize=fuzzer'] : []
  foreach function : wrapped
    link_args += '-Wl,--wrap=' + function
  endforeach
  executable(
    'fuzz_' + name,
    name + '.c',
    dependencies: core,
    link_whole: fuzz_entry,
    link_with: fuzz_support,
    link_args: link_args,
    build_by_default: get_option('tests').enabled(),
  )
endforeach
