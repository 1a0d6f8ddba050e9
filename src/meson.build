# These are loaded at run time, so only their headers are needed.
loaded_libraries = [libdw, libunwind]
if has['convert']
  babeltrace = dependency('babeltrace2', required: get_option('ctf'), include_type: 'system')
  loaded_libraries += babeltrace
endif

# So are these. A static program cannot load any, and has them linked in only on request.
is_static = get_option('prefer_static')
zstd = dependency('libzstd', version: '>=1.4', required: get_option('zstd').disable_auto_if(is_static))
pcre2 = dependency('libpcre2-8', version: '>=10.30', required: get_option('pcre2').disable_auto_if(is_static))
systemd = dependency('libsystemd', required: get_option('journal').disable_auto_if(is_static))
linked_libraries = is_static ? [zstd, pcre2, systemd] : []
loaded_libraries += [zstd, pcre2, systemd]

headers_only = []
foreach loaded : loaded_libraries
  headers_only += loaded.partial_dependency(compile_args: true, includes: true)
endforeach

common = declare_dependency(
  include_directories: '.',
  dependencies: [protos, libuv, zlib, threads, dl, headers_only, linked_libraries, links_libunwind ? libunwind : []],
)

# Each folder adds its files, in the order of docs/architecture.md.
sources = []
subdir('base')
subdir('wire')
subdir('account')
subdir('filter')
subdir('config')
subdir('output')
subdir('symbols')
subdir('ftrace')
subdir('ipc')
subdir('probe')
subdir('perf')
if has['stacks']
  subdir('stacks')
endif
subdir('timeline')
subdir('producer')
subdir('service')
subdir('recorder')
subdir('daemon')
if has['inspect']
  subdir('reader')
  subdir('analysis')
  subdir('inspect')
  subdir('convert')
endif
subdir('cli')

library = static_library('traceferry', sources, generated_sources, link_whole: hot_loops, dependencies: common)
core = declare_dependency(link_with: library, dependencies: common)
