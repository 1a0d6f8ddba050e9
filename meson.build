project(
  'traceferry',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'buildtype=debugoptimized', 'warning_level=2'],
)

cc = meson.get_compiler('c')
is_for_size = get_option('optimization') == 's'
size_arguments = [
  '-Oz',
  '-fstack-protector',
  '-fmerge-all-constants',
  '-fno-caller-saves',
  '-fno-move-loop-invariants',
  '-fno-partial-inlining',
  '-fno-thread-jumps',
  '-fno-tree-loop-im',
  '-malign-data=abi',
  host_machine.cpu_family() == 'x86_64' ? '-fno-plt' : [],
]
can_pack_relocations = cc.compiles('#include <features.h>\n_Static_assert(__GLIBC_PREREQ(2, 36), "");', name: 'glibc 2.36')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  cc.get_supported_arguments(
    '-Wconversion',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wvla',
    '-ffunction-sections',
    '-fdata-sections',
    is_for_size ? size_arguments : '-fstack-protector-strong',
  ),
  language: 'c',
)
add_project_link_arguments(
  cc.get_supported_link_arguments('-Wl,--gc-sections', '-Wl,-z,relro,-z,now'),
  is_for_size ? cc.get_supported_link_arguments('-Wl,-z,noseparate-code', '-flto-partition=one') : [],
  can_pack_relocations ? cc.get_supported_link_arguments('-Wl,-z,pack-relative-relocs') : [],
  # Android can have pages of 16 KiB on x86-64 too. Arm's default allows for them.
  host_machine.cpu_family() == 'x86_64' ? '-Wl,-z,max-page-size=16384' : [],
  language: 'c',
)

# Debian has the static library under a name of its own.
libuv = dependency(get_option('prefer_static') ? ['libuv-static', 'libuv'] : ['libuv'])
protobuf_c = dependency('libprotobuf-c')

zlib = dependency('zlib', required: get_option('zlib'))
libdw = dependency('libdw', required: get_option('dwarf'))

# The parts that need no library. Each has a constant in version.h, such as HAS_PROBES. Where that is
# 0, nothing calls the part, and so the linker leaves it out.
has = {}
foreach part : ['android', 'client', 'inspect', 'probes', 'stacks', 'triggers']
  has += {part: get_option(part).allowed()}
endforeach
foreach part : ['convert', 'dump']
  has += {part: get_option(part).require(has['inspect'], error_message: 'it needs inspect').allowed()}
endforeach
libunwind = dependency(
  'libunwind-generic',
  required: get_option('libunwind').require(
    has['stacks'] and host_machine.cpu_family() in ['x86_64', 'aarch64', 'arm'],
  ),
  include_type: 'system',
)
# A static program cannot load it on first use.
links_libunwind = libunwind.found() and get_option('prefer_static')
add_project_arguments(get_option('prefer_static') ? '-DLIBRARIES_ARE_LINKED' : [], language: 'c')
threads = dependency('threads')
dl = cc.find_library('dl', required: false)

python = find_program('python3', native: true)

subdir('protos')
subdir('src')
# link_whole keeps each folder's code together, so that a process maps few pages that it does not run.
traceferry = executable('traceferry', cli_sources, link_whole: library, dependencies: common, install: true)
subdir('include')
subdir('packaging')
subdir('test')
